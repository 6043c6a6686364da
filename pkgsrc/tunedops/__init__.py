"""Input-adaptive sparse operators for torch, independent of any one release's C++ ABI.

plan = tunedops.plan(rows, cols, shape)
out = tunedops.spmm(plan, values, dense)
model = tunedops.accelerate(model)
"""

from tunedops import nn
from tunedops import saved as saved
from tunedops.backends.dispatch import FallbackWarning, fallback_reason
from tunedops.graphs.plan import Plan, plan
from tunedops.graphs.recent import clear_cache
from tunedops.layers.accelerate import LeftToPyGWarning, accelerate, accelerated
from tunedops.operators.attention import attention
from tunedops.operators.distance import distance
from tunedops.operators.spmm import matmul, spmm
from tunedops.tuning.autotune import Trial, autotune
from tunedops.tuning.config import Config, Decision, Profile

__all__ = [
    "Config",
    "Decision",
    "FallbackWarning",
    "LeftToPyGWarning",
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
