"""What a user can type in place of a call that has got worse, and whether that was seen to help."""
