"""How often kernelwatch's verdicts and stock asv's are right, for the figures in the docs."""
