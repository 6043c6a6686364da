"""The trial of a library beside a torch. The host imports these names, and has no torch."""

IMPORT, STEP = "import", "step"  # the two metrics of a trial, each of which has a value if it works
