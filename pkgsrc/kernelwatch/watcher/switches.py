"""The settings of a watched process that change its speed or its numbers without a new version."""

from __future__ import annotations

import os
import re
import sys
import warnings
from dataclasses import dataclass
from typing import Iterator

import torch

from kernelwatch.measure import libraries
from kernelwatch.watcher.messages import Setting

_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|NUMEXPR|NPY|ONEDNN|DNNL|ATEN|TORCH|TORCHDYNAMO|TORCHINDUCTOR"
    r"|PYTORCH|TRITON|CUDA|CUBLAS|CUBLASLT|CUDNN|NCCL|MALLOC)_\w+"
    r"|NVIDIA_TF32_OVERRIDE|TOKENIZERS_PARALLELISM|LD_PRELOAD|PYTHONMALLOC|GLIBC_TUNABLES"
)
_SET_BY_THE_CHECK = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


@dataclass(frozen=True)
class _Switch:
    name: str
    expression: str  # that reads it
    call: str = ""  # that sets it, if assigning to the expression does not
    needs_gpu: bool = False

    def statement(self, value: object) -> str:
        if self.call:
            return f"{self.call}({value!r})"
        return f"{self.expression} = {value!r}"


def _attention(name: str, backend: str, *, needs_gpu: bool) -> _Switch:
    reads, sets = f"{backend}_sdp_enabled()", f"enable_{backend}_sdp"
    return _Switch(name, f"torch.backends.cuda.{reads}", f"torch.backends.cuda.{sets}", needs_gpu)


def _on_gpu(name: str, attribute: str) -> _Switch:
    return _Switch(name, f"torch.backends.{attribute}", needs_gpu=True)


_SWITCHES = [
    _on_gpu("TF32 in matrix products", "cuda.matmul.allow_tf32"),
    _on_gpu("TF32 in convolutions", "cudnn.allow_tf32"),
    _on_gpu("sums in float16", "cuda.matmul.allow_fp16_reduced_precision_reduction"),
    _on_gpu("sums in bfloat16", "cuda.matmul.allow_bf16_reduced_precision_reduction"),
    _on_gpu("cudnn.enabled", "cudnn.enabled"),
    _on_gpu("cudnn.benchmark", "cudnn.benchmark"),
    _on_gpu("cudnn.deterministic", "cudnn.deterministic"),
    _attention("flash attention", "flash", needs_gpu=False),
    _attention("math attention", "math", needs_gpu=False),
    _attention("memory-efficient attention", "mem_efficient", needs_gpu=True),
    _attention("cuDNN's attention", "cudnn", needs_gpu=True),
    _Switch("oneDNN", "torch.backends.mkldnn.enabled"),
    _Switch(
        "deterministic mode",
        "torch.are_deterministic_algorithms_enabled()",
        "torch.use_deterministic_algorithms",
    ),
    _Switch("anomaly detection", "torch.is_anomaly_enabled()", "torch.set_anomaly_enabled"),
    _Switch("threads", "torch.get_num_threads()", "torch.set_num_threads"),
]


def current_settings() -> dict[str, Setting]:
    """By their names for people. A switch that this release of torch lacks is left out."""
    found = [*_switches(), *_variables(), *_gpu_libraries(), *_pyg_extensions()]
    return {setting.name: setting for setting in found}


def _switches() -> Iterator[Setting]:
    for switch in _SWITCHES:
        if switch.needs_gpu and not torch.cuda.is_initialized():
            continue
        value = _read(switch.expression)
        if value is not None:
            yield Setting(switch.name, str(value), statement=switch.statement(value))
    yield from _tf32_by_its_newer_name()


def _tf32_by_its_newer_name() -> Iterator[Setting]:
    """From torch 2.9 on, `allow_tf32` cannot be read once `fp32_precision` has been set."""
    switch, newer = _SWITCHES[0], "torch.backends.cuda.matmul.fp32_precision"
    if torch.cuda.is_initialized() and _read(switch.expression) is None:
        precision = _read(newer)
        yield Setting(switch.name, str(precision == "tf32"), statement=f"{newer} = {precision!r}")


def _read(expression: str) -> object:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return eval(expression, {"torch": torch})
        except (AttributeError, RuntimeError):
            return None


def _variables() -> Iterator[Setting]:
    for name, value in os.environ.items():
        if _VARIABLES.fullmatch(name) and name not in _SET_BY_THE_CHECK:
            yield Setting(name, value, is_variable=True)


def _gpu_libraries() -> Iterator[Setting]:
    if not torch.cuda.is_initialized():
        return
    if cudnn := _read("torch.backends.cudnn.version()"):
        yield Setting("cuDNN", str(cudnn))
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        nccl = _read("torch.cuda.nccl.version()")
        yield Setting("NCCL", ".".join(map(str, nccl)) if isinstance(nccl, tuple) else str(nccl))


def _pyg_extensions() -> Iterator[Setting]:
    """PyG only warns of one that it cannot import, and then takes slower paths."""
    flags = sys.modules.get("torch_geometric.typing")
    if flags is None:
        return
    for module in (*libraries.PYG_HELPERS, "torch_cluster", "torch_spline_conv"):
        is_used = getattr(flags, f"WITH_{module.upper()}", None)
        if is_used is not None:
            name = f"PyG's use of {libraries.library_by_module(module).distribution}"
            yield Setting(name, "on" if is_used else "off", extension=module)
