"""Failures that many meet after an upgrade, each with its cure."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.measure import libraries
from kernelwatch.reporting import compatible_sets
from kernelwatch.results import trials
from kernelwatch.results.trials import PairOutcome

REFUSED_LOAD = "Weights only load failed"
_CURES = {
    REFUSED_LOAD: (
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


def failed_import(callee: str, provenance: Mapping[str, str]) -> str:
    """Which releases would work, if a side with these versions is known to fail at this import.

    `callee` is like "import torch_geometric".
    """
    module = callee.removeprefix("import ").partition(".")[0]
    if not callee.startswith("import ") or not {"torch", module} <= provenance.keys():
        return ""
    torch, version = (provenance[name].partition("+")[0] for name in ("torch", module))
    table = CompatibilityTable(trials.published())
    trial = table.trial(torch, libraries.library_by_module(module).distribution, version)
    if trial.outcome is not PairOutcome.NOT_IMPORTABLE:
        return ""
    return compatible_sets.ways_out(table, trial)
