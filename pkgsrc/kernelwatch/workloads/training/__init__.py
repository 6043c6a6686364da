"""One training step of a graph network, on each backend and each library's own layers."""
