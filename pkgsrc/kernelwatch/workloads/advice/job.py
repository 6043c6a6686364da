"""What `kernelwatch advise` asks for, and the metrics that it gets back.

Both the host and the measured interpreter import this, so it does not import torch.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

LAYERS = ("gcn", "gin", "sage", "sage-max", "graphconv", "gine", "gat", "gatv2", "transformer")

# The metrics of a backend. Only TIME is also taken in turns with other backends.
PREPARE_TIME = "prepare_time"
ERROR = "error"
ONE_CALL_TIME = "one_call_time"  # stands in for TIME, if the backend is too slow to give that
MEMORY = "memory"
TIME = "time"
BACKEND_METRICS = (PREPARE_TIME, ERROR, ONE_CALL_TIME, MEMORY, TIME)
BANDWIDTH = "bandwidth"  # the one metric of a further case, in bytes a second

USAGE = "usage"  # a detail of PREPARE_TIME: the lines of Python that use the backend
BYTES_MOVED = "bytes"  # a detail of ONE_CALL_TIME: the fewest that any backend must move


@dataclass(frozen=True)
class Job:
    graph: str  # the path at which `graphfiles.converting` saved it
    width: int
    dtype: str
    device: str
    training: bool
    fixed_weights: bool  # in training, no gradient for the matrix's values
    seconds: float  # for each backend
    layer: str | None = None  # one of LAYERS, in place of the bare product

    @property
    def trains_weights(self) -> bool:
        return self.training and not self.fixed_weights

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Job:
        return cls(**json.loads(text))
