"""One call with extreme values, after which torch's exponentials find their constants in memory.

Until then they can be tens of times slower on a CPU with AVX-512.
`measure/serving/constants.py` says why.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script

_LEAST_SHARE = 0.05
_EXPONENTIALS = {"elu", "celu", "selu", "silu", "mish", "glu", "sigmoid", "softplus", "softmax"}
_CODE = """\
# This loads the constants of torch's exponentials, without which they can be far slower.
extreme_values = torch.tensor([-200.0, -0.0, 200.0], device="cpu").repeat(32)
torch.sigmoid(extreme_values)
torch.nn.functional.elu(extreme_values)"""


def offers(script: Script) -> Iterator[Offer]:
    calls = [one for one in script.calls if one.function.rpartition(".")[2] in _EXPONENTIALS]
    if script.device == "cpu" and sum(one.share for one in calls) >= _LEAST_SHARE:
        change = script.before_training(_CODE)
        yield Remedy("extreme-values", "a first call with extreme values", Slot.WARM_UP, [change])
