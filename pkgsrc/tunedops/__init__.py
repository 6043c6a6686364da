"""Input-adaptive sparse operators for torch, independent of any one release's C++ ABI.

plan = tunedops.plan(rows, cols, shape)
out = tunedops.spmm(plan, values, dense)
"""

from tunedops import nn
from tunedops._adjacency import clear_cache, matmul
from tunedops._autotune import Trial, autotune
from tunedops._config import Config, Decision, Profile
from tunedops._dispatch import FallbackWarning, fallback_reason
from tunedops._distance import distance
from tunedops._plan import Plan, plan
from tunedops._spmm import spmm

__all__ = [
    "Config",
    "Decision",
    "FallbackWarning",
    "Plan",
    "Profile",
    "Trial",
    "autotune",
    "clear_cache",
    "distance",
    "fallback_reason",
    "matmul",
    "nn",
    "plan",
    "spmm",
]
