"""The commands. `main` is `kernelwatch`; `node` is what a pack runs, with asv alone."""
