"""What was measured, as data: the stored runs, the points that they add up to, and their files."""
