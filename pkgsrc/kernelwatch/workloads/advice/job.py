"""What the host asks for. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass

LAYERS = ("gcn", "gin", "sage", "sage-max", "graphconv", "gine", "gat", "gatv2", "transformer")
BANDWIDTH = "bandwidth"  # the name of a further case, and of its metric


@dataclass(frozen=True)
class Job:
    graph: str  # as `graphfiles.converting` saved it
    width: int
    dtype: str
    device: str
    training: bool
    fixed_weights: bool  # in training, no gradient for the matrix's values
    seconds: float  # for each backend
    layer: str = ""  # one of LAYERS, in place of the bare product
