"""`out = A @ Y` for a sparse A, with gradients for both A's values and Y."""
