"""The few names that several pages must explain to a reader who is new to them."""

from __future__ import annotations

TUNEDOPS = (
    "tunedops",
    "Our own library of kernels, which comes with kernelwatch. It is measured and checked in the"
    " same way as the others.",
)
FULL_NAMES = {"PyG": "PyTorch Geometric", "DGL": "Deep Graph Library"}


def spelled_out(library: str) -> str:
    """Such as "PyTorch Geometric (PyG)"."""
    return f"{FULL_NAMES[library]} ({library})" if library in FULL_NAMES else library


def owning_up(sentences: str) -> str:
    """Whoever reads that tunedops wins should know whose it is."""
    return f"{sentences} tunedops is our own library." if "tunedops" in sentences else sentences
