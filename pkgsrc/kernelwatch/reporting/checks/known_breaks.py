"""Failures that many meet after an upgrade, by their messages, each with its cure."""

from __future__ import annotations

import re

_CURES = {
    r"Weights only load failed": (
        "From torch 2.6 on, torch.load takes only tensors and plain containers unless it is told"
        " otherwise. If you trust the file, pass weights_only=False. If a library such as OGB makes"
        " the call, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1."
    ),
    r"(?i:graphbolt (C\+\+ )?library)|No module named 'torchdata\.datapipes'": (
        "DGL 2 imports its GraphBolt, which is built only for the releases of torch and torchdata"
        " of its own time. Install dgl==1.1.3, which does without, or a DGL for"
        " this torch from DGL's own index."
    ),
    r"undefined symbol: _ZNK?\d+(at|c10|torch|caffe2)|Could not load this library"
    r"|operator torchvision::\w+ does not exist|compiled with different CUDA": (
        "An extension was built for another torch. Install its build for this one, or compile it"
        " anew: pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation"
        " --no-binary :all: PACKAGE"
    ),
    r"compiled using NumPy 1\.x|numpy\.dtype size changed|_ARRAY_API not found"
    r"|numpy\.core\.multiarray failed to import": (
        "A package was built for NumPy 1, and cannot run with NumPy 2. Upgrade that package, or"
        ' install "numpy<2".'
    ),
    r"Numpy is not available": (
        'This torch cannot use the NumPy that it finds. Before torch 2.3, install "numpy<2".'
    ),
}


def cure(failure: str) -> str:
    """Empty for a failure that is none of them."""
    return next((text for pattern, text in _CURES.items() if re.search(pattern, failure)), "")
