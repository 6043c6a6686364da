"""Dropout by a mask from `rand_like`, which the history has found faster on CPUs."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script

_LEAST_SHARE = 0.03
# Replacing the function serves `nn.Dropout` and libraries' layers too.
_CODE = """\
def dropout_by_mask(x, p=0.5, training=True, inplace=False, usual=torch.nn.functional.dropout):
    if training and 0 < p < 1 and not inplace and x.device.type == "cpu":
        return x * (torch.rand_like(x) > p) / (1 - p)
    return usual(x, p, training, inplace)
torch.nn.functional.dropout = dropout_by_mask"""


def offers(script: Script) -> Iterator[Offer]:
    share = sum(one.share for one in script.calls if one.function == "torch.nn.functional.dropout")
    if script.device == "cpu" and share >= _LEAST_SHARE:
        changes = [script.before_training(_CODE)]
        yield Remedy(
            "dropout-mask",
            "dropout by a random mask",
            Slot.DROPOUT,
            changes,
            randomness=Randomness.DIFFERS,
        )
