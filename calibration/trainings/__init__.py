"""Five ordinary training scripts on synthetic graphs, on which `kernelwatch tune` is measured.

They are written as users write theirs, and know nothing of kernelwatch. docs/tuning.md has the
figures. Each is run as a file, with `--epochs`.
"""
