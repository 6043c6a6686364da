"""A graph's edges, in the forms that the kernels take: grouped by row, or planned."""
