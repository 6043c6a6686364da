"""Where a step goes, as it is printed."""

from __future__ import annotations

import textwrap

from tabulate import tabulate

from kernelwatch.analysis.tuning.records import GpuWait, StepBreakdown
from kernelwatch.redaction import redacted
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import counted, quantity

_GPU_IS_THE_LIMIT, _HOST_IS_THE_LIMIT = 0.8, 0.5  # shares of a step in which the GPU is busy
_SHOWN_WAITS = 3
_SOURCE_WIDTH = 66


def text(step: StepBreakdown) -> str:
    phases = [f"{name} {_percent(share)}" for name, share in _largest_first(step.phases)]
    sentences = [
        f"A step takes {quantity(step.seconds, 'seconds')} on {step.device}, and the run needs"
        f" {quantity(step.peak_memory, 'bytes')} ({_extent(step)}).",
        f"Of that time: {', '.join(phases)}.",
        _limit(step),
    ]
    parts = [terminal.wrapped(sentence) for sentence in sentences if sentence]
    if step.lines:
        rows = [(_percent(one.share), one.line, one.source) for one in step.lines]
        parts += ["Your slowest lines:", _lines_table(rows)]
    if step.gpu_waits:
        waits = step.gpu_waits[:_SHOWN_WAITS]
        rows = [(_how_often(one), one.line, one.source) for one in waits]
        title = "Lines that wait for the GPU to finish, and how many times in a step:"
        parts += [title, _lines_table(rows)]
        if others := step.gpu_waits[_SHOWN_WAITS:]:
            parts.append(terminal.wrapped(f"  and {', '.join(one.line for one in others)}"))
    return "\n".join(parts)


def _largest_first(shares: dict[str, float]) -> list[tuple[str, float]]:
    visible = [(name, share) for name, share in shares.items() if share >= 0.005]
    return sorted(visible, key=lambda pair: -pair[1])


def _extent(step: StepBreakdown) -> str:
    watched = f"in the first {counted(step.watched_steps, 'step')}"
    if step.validations:
        return f"{watched}, with {counted(step.validations, 'validation')}"
    return f"{watched}, with no validation"


def _limit(step: StepBreakdown) -> str:
    if step.gpu_busy is None:
        return ""
    busy = f"is busy for {_percent(step.gpu_busy)} of a step"
    if step.gpu_busy >= _GPU_IS_THE_LIMIT:
        return f"The GPU is the limit: it {busy}."
    if step.gpu_busy < _HOST_IS_THE_LIMIT:
        return f"The CPU is the limit: the GPU {busy}, and otherwise waits for work."
    return f"Both the CPU and the GPU are limits: the GPU {busy}."


def _how_often(wait: GpuWait) -> str:
    return f"{wait.times_a_step:g}×"


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%"


def _lines_table(rows: list[tuple[str, str, str]]) -> str:
    cells = []
    for figure, line, source in rows:
        shown = textwrap.shorten(redacted(source), _SOURCE_WIDTH, placeholder=" …")
        cells.append([figure, terminal.printable(line), terminal.printable(shown)])
    table = tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=["right"])
    return textwrap.indent(table, "  ")
