"""Compiled sparse operators for torch, independent of any one release's C++ ABI.

plan = tunedops.plan(rows, cols, shape)
out = tunedops.spmm(plan, values, dense)
"""

from tunedops._dispatch import FallbackWarning, fallback_reason
from tunedops._plan import Plan, plan
from tunedops._spmm import spmm

__all__ = ["FallbackWarning", "Plan", "fallback_reason", "plan", "spmm"]
