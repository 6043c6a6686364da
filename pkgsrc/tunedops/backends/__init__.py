"""What computes: the CPU's library, the CUDA kernels, and plain torch where neither can."""
