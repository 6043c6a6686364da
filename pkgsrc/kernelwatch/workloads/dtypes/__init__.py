"""Dense kernels in each floating-point type, and the ceilings that bound them."""
