"""The same work launched on streams and replayed as a CUDA graph."""
