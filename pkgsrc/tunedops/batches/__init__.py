"""Steps whose time goes to the host: a loader of small graphs, and a step as one CUDA graph."""
