"""Statistics and conclusions from stored numbers. Nothing here starts a process."""
