"""Paper peaks: units × clock × operations a cycle, for the hardware whose figures are known.

A fused multiply-add counts as two operations.
"""

from __future__ import annotations

from pathlib import Path

import torch

from kernelwatch.measure import cards, hardware

# For each multiprocessor, by compute capability, with dense tensor-core rates where they apply.
_GPU_OPERATIONS = {
    (7, 0): {"float64": 64, "float32": 128, "float16": 1024},
    (8, 0): {"float64": 128, "float32": 128, "tf32": 1024, "float16": 2048, "bfloat16": 2048},
    (9, 0): {"float64": 256, "float32": 256, "tf32": 2048, "float16": 4096, "bfloat16": 4096},
}


def operations_per_second(device: str, arithmetic: str) -> float | None:
    if device == "cuda":
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        per_cycle = _GPU_OPERATIONS.get((gpu.major, gpu.minor), {}).get(arithmetic)
        megahertz = cards.query("clocks.max.sm") or ""
        if per_cycle and megahertz.isdigit():
            return float(gpu.multi_processor_count * int(megahertz) * 1e6 * per_cycle)
        return None
    info = hardware.cpu_info()
    per_cycle, hertz = cpu_operations_per_cycle(info, arithmetic), _cpu_hertz(info)
    return torch.get_num_threads() * hertz * per_cycle if per_cycle and hertz else None


def bytes_per_second(device: str) -> float | None:
    """Known for a GPU whose torch tells the memory's clock and bus."""
    if device != "cuda":
        return None
    gpu = torch.cuda.get_device_properties(0)
    kilohertz, bits = getattr(gpu, "memory_clock_rate", 0), getattr(gpu, "memory_bus_width", 0)
    if not kilohertz or not bits:
        return None
    return 2 * kilohertz * 1e3 * bits / 8  # two transfers a cycle


def cpu_operations_per_cycle(info: dict[str, str], arithmetic: str) -> int | None:
    """Two multiply-add units a core are assumed, which the smallest Xeons lack for AVX-512."""
    flags = info.get("flags", "").split()
    element_bits = {"float32": 32, "float64": 64}.get(arithmetic)
    if not element_bits or "fma" not in flags:
        return None
    unit_bits = 512 if "avx512f" in flags else 256
    if info.get("vendor_id") == "AuthenticAMD":
        generation = int(info["cpu family"]), int(info["model"])
        if generation < (26, 0):  # Zen 4 runs AVX-512 on 256-bit units, and Zen 1 halves AVX2
            unit_bits = 256 if generation >= (23, 48) else 128
    return 2 * 2 * unit_bits // element_bits


def _cpu_hertz(info: dict[str, str]) -> float:
    """A virtual machine tells only the base clock, which a boosting core can beat."""
    top = Path("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")
    return float(top.read_text()) * 1e3 if top.exists() else float(info.get("cpu MHz", 0)) * 1e6
