"""Numbers and names as a reader sees them."""

from __future__ import annotations


def quantity(value: float, unit: str) -> str:
    scales = {
        "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
        "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
    }.get(unit, [(1, "")])
    rounded = float(f"{value:.3g}")
    scale, suffix = next((pair for pair in scales if rounded >= pair[0]), scales[-1])
    return f"{rounded / scale:g} {suffix}".strip()


def ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 100 else f"{value:.3g}"


def case_label(benchmark: str, params: tuple[str, ...]) -> str:
    return " ".join([benchmark.replace(".track_", " "), *(param.strip("'") for param in params)])
