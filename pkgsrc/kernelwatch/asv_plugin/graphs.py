"""Spares `asv publish` a cost that grows with the square of a benchmark's cases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def steps_as_given(stock: Callable[..., Any], graph: Any) -> Any:
    """asv's own waits for each case's steps from a pool. The judge's steps are there already."""
    if not hasattr(graph, "kernelwatch_steps") or graph.scalar_series:
        return stock(graph)
    return graph._steps
