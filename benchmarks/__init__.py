"""The asv benchmarks: grids and metrics only. The work is in `kernelwatch.workloads`."""
