"""Input-adaptive sparse operators for torch, independent of any one release's C++ ABI.

plan = tunedops.plan(rows, cols, shape)
out = tunedops.spmm(plan, values, dense)
model = tunedops.accelerate(model)
"""

from tunedops import nn
from tunedops._accelerate import accelerate, accelerated
from tunedops._adjacency import matmul
from tunedops._attention import attention
from tunedops._autotune import Trial, autotune
from tunedops._config import Config, Decision, Profile
from tunedops._dispatch import FallbackWarning, fallback_reason
from tunedops._distance import distance
from tunedops._edges import clear_cache
from tunedops._plan import Plan, plan
from tunedops._spmm import spmm

__all__ = [
    "Config",
    "Decision",
    "FallbackWarning",
    "Plan",
    "Profile",
    "Trial",
    "accelerate",
    "accelerated",
    "attention",
    "autotune",
    "clear_cache",
    "distance",
    "fallback_reason",
    "matmul",
    "nn",
    "plan",
    "spmm",
]
