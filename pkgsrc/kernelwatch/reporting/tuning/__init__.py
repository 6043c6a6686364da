"""The answer of `kernelwatch tune`: `step.py` tells where a step goes, and `advice.py` the rest."""
