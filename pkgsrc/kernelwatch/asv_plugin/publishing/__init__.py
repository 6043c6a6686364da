"""What `asv publish` does to asv's own explorer: the data that it gets, and its pages."""
