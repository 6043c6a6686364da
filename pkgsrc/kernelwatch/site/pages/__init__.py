"""One module for each page that is made of blocks."""
