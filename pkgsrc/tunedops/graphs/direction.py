"""One direction of a plan, by row or by column: a layout, and the passes that are bound to it."""

from __future__ import annotations

import dataclasses
from typing import Any, Tuple

import torch

from tunedops.backends.dispatch import kernels_for
from tunedops.backends.kernels import BoundPass
from tunedops.graphs.layout import SortedRows
from tunedops.tuning import decider
from tunedops.tuning.config import Config, Decision

Key = Tuple[int, torch.dtype]  # a width and a dtype


class Direction:
    """`sddmm` says whether the pass also yields the gradient of the values."""

    def __init__(self, layout: SortedRows, options: dict[str, Any]) -> None:
        self.layout = layout
        self.options = options
        self.passes: dict[tuple[int, torch.dtype, bool], BoundPass] = {}
        self._tuned: dict[Key, Config] = {}

    def decide(self, width: int, dtype: torch.dtype, sddmm: bool) -> Decision:
        if config := self._tuned.get((width, dtype)):
            decision = Decision(config, (f"measured by autotune: {config}",))
        else:
            device = self.layout.cols.device
            decision = decider.decide(self.layout.profile, width, dtype, device, sddmm)
        if not self.options:
            return decision
        config = dataclasses.replace(decision.config, **self.options)
        return Decision(config, (*decision.reasons, f"overridden by the caller: {self.options}"))

    def bound(self, width: int, dtype: torch.dtype, sddmm: bool) -> BoundPass:
        found = self.passes.get((width, dtype, sddmm))
        if found is None:
            config = self.decide(width, dtype, sddmm).config
            found = self.passes.get((width, dtype, not sddmm))
            if found is None or found.config != config:
                found = kernels_for(self.layout.cols.device).bind(self.layout, width, dtype, config)
            self.passes[width, dtype, sddmm] = found
        return found

    def adopt(self, width: int, dtype: torch.dtype, config: Config) -> None:
        self._tuned[width, dtype] = config
        for sddmm in (False, True):
            self.passes.pop((width, dtype, sddmm), None)

    def choices(self) -> dict[str, Any]:
        """What the caller has forced and what `autotune` has measured, for a pickle."""
        return {"options": dict(self.options), "tuned": dict(self._tuned)}

    def restore(self, choices: dict[str, Any]) -> None:
        self.options, self._tuned = choices["options"], choices["tuned"]
