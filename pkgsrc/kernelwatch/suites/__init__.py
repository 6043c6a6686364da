"""kernelwatch's own `benchmarks/`, for other history repositories to import."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
if not (FOLDER / "spmm.py").exists():  # a checkout; building a wheel copies them here
    FOLDER = FOLDER.parents[2] / "benchmarks"
    __path__.append(str(FOLDER))
