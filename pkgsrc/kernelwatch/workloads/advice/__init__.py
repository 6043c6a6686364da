"""Every spmm backend on one graph of the user's, for `kernelwatch advise`."""
