"""Input-adaptive sparse operators for torch, independent of any one release's C++ ABI.

plan = tunedops.plan(rows, cols, shape)
out = tunedops.spmm(plan, values, dense)
model = tunedops.accelerate(model)
step = tunedops.capture(step)
"""

from tunedops import nn
from tunedops import saved as saved
from tunedops.backends.dispatch import FallbackWarning, fallback_reason
from tunedops.batches.capture import NotCapturedWarning, capture, captured
from tunedops.batches.loader import DataLoader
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
    "DataLoader",
    "Decision",
    "FallbackWarning",
    "LeftToPyGWarning",
    "NotCapturedWarning",
    "Plan",
    "Profile",
    "Trial",
    "accelerate",
    "accelerated",
    "attention",
    "autotune",
    "capture",
    "captured",
    "clear_cache",
    "distance",
    "fallback_reason",
    "matmul",
    "nn",
    "plan",
    "spmm",
]
