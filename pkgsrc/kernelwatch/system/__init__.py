"""Files, locks and subprocesses on the host. Nothing here knows of benchmarks."""
