"""All that differs between torch releases, and between what stacks have installed.

A workload never compares versions to find a feature. It calls a `require_…` function, which
returns the feature, or ends the case as "unsupported" or "not installed" with the reason.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import inspect
import os
import re
import tempfile
import warnings
from typing import Any, Callable, Iterator
from unittest import mock

import torch

from kernelwatch.measure.libraries import require_module as require_module
from kernelwatch.measure.record import NoNumber, Outcome, publishable

_CUDA_ERROR_NOT_INITIALIZED = 3
_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.I
)
_UNSUPPORTED = re.compile(
    r"not implemented for|Could not run '|is not implemented|not yet supported for torch.compile"
    r"|Expected dtype int64 for index|expected scalar type Long but found Int"
)
_GPU_FAULT = re.compile(r"device-side assert|illegal (memory|instruction)|misaligned|launch fail")
_NO_KERNELS = re.compile(
    r"no kernel image is available|invalid device function|ARCH_MISMATCH|NoBinaryForGpu"
)


def preload() -> None:
    """Import once what torch 2 would import in the first backward pass of every case."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.fx.experimental.symbolic_shapes")


@contextlib.contextmanager
def without_starting_cuda() -> Iterator[None]:
    """Meanwhile torch answers without CUDA what libraries ask it on import, as PyG does."""
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"  # for `torch.cuda.is_available()`
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    show = functools.partial(_in_a_fork, torch.__config__.show)
    try:
        with mock.patch.object(torch.__config__, "show", show):
            yield
    finally:
        if not was_set:
            del os.environ[name]


def has_started_cuda() -> bool:
    """If so, no fork of this process can use a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    status = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return bool(status != _CUDA_ERROR_NOT_INITIALIZED)


def _in_a_fork(ask: Callable[[], str]) -> str:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            with open(writing, "w") as pipe:
                pipe.write(ask())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return answer


def silence_notices() -> None:
    """Some releases print these once in every process, and so for every case."""
    for start in (
        "Sparse (CSR|CSC|BSR|BSC) tensor support is in beta",
        "Sparse invariant checks are implicitly",
        "CUDA initialization: Found no NVIDIA driver",
    ):
        warnings.filterwarnings("ignore", start)


def require_torch(path: str) -> Any:
    """The attribute of torch at a dotted path, if this release has it."""
    found: Any = torch
    for name in path.split("."):
        if not hasattr(found, name):
            raise NoNumber(Outcome.UNSUPPORTED, f"this release has no torch.{path}")
        found = getattr(found, name)
    return found


def csr_constructor() -> Any:
    """torch 1.9 has it under a private name."""
    return getattr(torch, "_sparse_csr_tensor", None) or require_torch("sparse_csr_tensor")


def require_tunedops(device: torch.device | str, feature: str = "spmm") -> Any:
    """tunedops, if it has the feature at this commit and would not use its fallback."""
    tunedops = require_module("tunedops")
    if not hasattr(tunedops, feature):
        raise NoNumber(Outcome.UNSUPPORTED, f"this commit has no tunedops.{feature}")
    if reason := tunedops.fallback_reason(device):
        raise NoNumber(Outcome.NOT_INSTALLED, f"tunedops has only its fallback: {reason}")
    return tunedops


def gpu_toolkit() -> str:
    hip = getattr(torch.version, "hip", None)
    return f"ROCm {hip}" if hip else str(torch.version.cuda)


def require_kernels_for_gpu() -> None:
    """Binary code runs on later cards of its own major version, and PTX on any later card."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability()

    def runs_on_card(kind: str, major: str, minor: str) -> bool:
        is_ptx = kind == "compute"
        return (int(major), int(minor)) <= card and (is_ptx or int(major) == card[0])

    if built and not any(runs_on_card(*target) for target in built):
        raise _no_kernels(f"compute capability {card[0]}.{card[1]}")


def _no_kernels(detail: str) -> NoNumber:
    return NoNumber(
        Outcome.UNSUPPORTED,
        f"this build of torch {torch.__version__} or of the library has no kernels for the GPU"
        f" ({detail}); a row's `indexes` can name another build",
    )


def profiler(on_gpu: bool) -> Any:
    make = torch.autograd.profiler.profile
    known = inspect.signature(make).parameters
    options: dict[str, Any] = {"profile_memory": True}
    if on_gpu:
        if version() >= (2, 4):
            options["use_device"] = "cuda"
        else:
            options["use_cuda"] = True
        # Without Kineto, an operator's time on the GPU includes its waits for the host.
        if "use_kineto" in known:
            options["use_kineto"] = True
    return make(**options)


def profiler_events(finished: Any) -> Any:
    """A profiler's. torch 1.7 does not nest them until it is asked to."""
    events = finished.function_events
    if hasattr(events, "populate_cpu_children"):
        events.populate_cpu_children()
    return events


def event_start(event: Any) -> float:
    return float((getattr(event, "time_range", None) or event.cpu_interval).start)


def uncompiled(function: Callable[..., Any]) -> Any:
    """For a hook of ours that users' compiled code may come upon."""
    return torch.compiler.disable(function) if version() >= (2, 1) else function


def is_under_autocast() -> bool:
    if version() >= (2, 4):
        return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")
    on_cpu = version() >= (1, 10) and torch.is_autocast_cpu_enabled()  # type: ignore[no-untyped-call, unused-ignore]
    return on_cpu or torch.is_autocast_enabled()


def cpu_has_bfloat16() -> bool:
    """Without such instructions it is emulated, which is slower than float32."""
    ask = (
        getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
        if version() >= (2, 1)
        else None
    )
    return ask is not None and bool(ask())


def is_host_event(event: Any) -> bool:
    """A kernel is listed by itself too, beside the operator that launched it."""
    return str(getattr(event, "device_type", "CPU")).endswith("CPU")


def device_time_and_memory(event: Any, on_gpu: bool) -> tuple[float, int]:
    """An operator's own microseconds on the GPU, and the bytes that it allocates less frees."""
    if not on_gpu:
        return 0.0, event.self_cpu_memory_usage
    word = "device" if hasattr(event, "self_device_time_total") else "cuda"
    return getattr(event, f"self_{word}_time_total"), getattr(event, f"self_{word}_memory_usage")


def compiled(function: Callable[..., Any], cache: str) -> Any:
    """Its first call compiles, unless an earlier process has filled this folder."""
    compile = require_torch("compile")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir = cache
    # A pool of compilers would still be starting while the steps are timed.
    importlib.import_module("torch._inductor.config").compile_threads = 1  # type: ignore[attr-defined]
    return compile(function)


def graph_breaks() -> int:
    return sum(importlib.import_module("torch._dynamo.utils").counters["graph_break"].values())


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))


def allow_tf32(allowed: bool) -> None:
    """Always say which: it was on by default until torch 1.12."""
    if allowed and torch.cuda.get_device_capability() < (8, 0):
        raise NoNumber(Outcome.UNSUPPORTED, "this GPU has no TF32")
    torch.backends.cuda.matmul.allow_tf32 = allowed


def defers_instantiation() -> bool:
    """From torch 2.8 a capture can end without instantiating its graph."""
    return hasattr(require_torch("cuda.CUDAGraph"), "instantiate")


def l2_bytes() -> int:
    # Before torch 2.2 the size is not exposed; no GPU that those releases run on has more.
    return int(getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 96 * 2**20))


@contextlib.contextmanager
def refusals_as_unsupported() -> Iterator[None]:
    """Around a call that some releases take. The others refuse it in too many wordings to list."""
    try:
        yield
    except Exception as error:
        failure = explain(error)
        is_refusal = failure.outcome in (Outcome.CRASHED, Outcome.UNSUPPORTED)
        if not is_refusal or _GPU_FAULT.search(str(error)):
            raise
        raise NoNumber(Outcome.UNSUPPORTED, failure.reason) from None


def explain(error: BaseException) -> NoNumber:
    """The outcome that an exception stands for; releases word the same failure differently."""
    if isinstance(error, NoNumber):
        return error
    text = str(error).strip()
    reason = publishable(f"{type(error).__name__}: {text}")
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return NoNumber(Outcome.OUT_OF_MEMORY, reason)
    if lacking := _NO_KERNELS.search(text):
        return _no_kernels(lacking[0])
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return NoNumber(Outcome.UNSUPPORTED, reason)
    return NoNumber(Outcome.CRASHED, reason)
