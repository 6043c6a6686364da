"""What torch may be doing around a call. The kernels read memory, and torch does not see them."""

from __future__ import annotations

import sys
from typing import Any, Callable

import torch
from torch import Tensor

from tunedops.backends.operands import PLAIN_TENSORS

CAN_TRACE = hasattr(getattr(torch, "library", None), "custom_op")  # from torch 2.4

is_compiling: Callable[[], bool] = torch.compiler.is_compiling if CAN_TRACE else bool
_dispatch_modes: Callable[[], int] = getattr(torch._C, "_len_torch_dispatch_stack", int)
_is_in_any_mode: Callable[[], bool] = getattr(
    sys.modules.get("torch.utils._python_dispatch"), "is_in_torch_dispatch_mode", bool
)
_is_transforming: Callable[[], bool] = getattr(torch._C, "_are_functorch_transforms_active", bool)
_has_storage: Callable[[Tensor], bool] = getattr(torch._C, "_has_storage", lambda _: True)
_forward_ad: Any = sys.modules.get("torch.autograd.forward_ad")


def is_exporting() -> bool:
    # Some releases of dynamo, such as 2.11's, take `is_exporting()` for true in every compile.
    return getattr(getattr(torch, "compiler", None), "_is_exporting_flag", False)


def is_intercepted(tensor: Tensor) -> bool:
    """Whether operators are recorded or stood in for, as by `make_fx` or with fake tensors."""
    if _dispatch_modes() or _is_in_any_mode() or torch._C._get_tracing_state():
        return True
    return type(tensor) not in PLAIN_TENSORS and getattr(tensor, "_python_dispatch", False)


def is_traced(tensor: Tensor) -> bool:
    """Whether a call must be made through torch's dispatcher."""
    return is_compiling() or is_intercepted(tensor)


def is_transformed() -> bool:
    """Whether a tensor may carry a tangent or a batch."""
    return _is_transforming() or getattr(_forward_ad, "_current_level", -1) >= 0


def is_plain(gradient: Tensor) -> bool:
    """A vectorised Jacobian sends a batch through the backward pass, with no memory of its own."""
    return _has_storage(gradient) and not is_transformed() and not is_intercepted(gradient)


def refuse_transforms(*operands: Tensor | None) -> None:
    if is_compiling() or not is_transformed():
        return
    tensors = [operand for operand in operands if operand is not None]
    if _is_transforming() or any(_forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError(
            "tunedops' functions and layers have no forward-mode derivatives and no torch.func"
            " transforms. A PyG model keeps both after tunedops.accelerate"
        )
