"""`kernelwatch advise`: which spmm backend to use on a graph of the user's.

This reads the options and the graph, and prints the answer. `jobs/advice.py` measures and ranks.
"""

from __future__ import annotations

import dataclasses
import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.cli import arguments, graphs, project
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import advice
from kernelwatch.jobs.advice import Advice, BackendAdvice
from kernelwatch.measure import hardware, settings
from kernelwatch.measure.record import DEVICES, DTYPES, Outcome
from kernelwatch.reporting import names, terminal
from kernelwatch.reporting.text import digits, listed, quantity, readable_reason, times
from kernelwatch.results.verdicts import Verdict
from kernelwatch.system import commands, machine_lock
from kernelwatch.workloads.advice.job import LAYERS, Job

_USUAL_SECONDS = 12  # for each backend
_USUAL_ELEMENTS = 64e6  # edges × width, above which a backend gets longer in proportion
_LAYER_FACTOR = 3  # on those seconds, for a whole layer
_BYTES_AN_ELEMENT = 32  # of the dense operands, with their float64 references


@dataclass(frozen=True)
class _GraphSummary:
    """Its fields are keys of `--json`."""

    rows: int
    cols: int
    entries: int
    notes: Sequence[str]


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("advise", help="rank the spmm backends on a graph of your own")
    graphs.add_arguments(parser)
    option = parser.add_argument
    option("--width", type=int, default=64, help="of the features (default: 64)")
    option("--dtype", choices=DTYPES, default="float32")
    option("--device", choices=DEVICES, default="cpu")
    option("--mode", choices=("training", "inference"), default="training")
    option("--layer", choices=LAYERS, help="rank the ways to run this layer of PyG's instead")
    option("--fixed-weights", action="store_true", help="in training, no gradient for the edges")
    option("--timeout", type=arguments.positive, metavar="SECONDS", help="for each backend")
    option(
        "--python",
        help="the interpreter (default: this one if it has torch, else the pinned stack)",
    )
    parser.set_defaults(run=_advise)


def _advise(options: Namespace) -> None:
    if options.width < 1:
        raise UserError(f"--width must be positive, not {options.width}.")
    settings.validate()
    with tempfile.TemporaryDirectory() as scratch:
        graph, path = _read_and_save_graph(options, Path(scratch))
        job = Job(
            graph=str(path),
            width=options.width,
            dtype=options.dtype,
            device=options.device,
            training=options.mode == "training",
            fixed_weights=options.fixed_weights,
            seconds=_seconds_for_each_backend(options, graph),
            layer=options.layer,
        )
        with machine_lock.machine():
            stack = runtime.for_advice(project.find_root(), options.python, Path(scratch))
            found = advice.run(stack, job, commands.announce)
    if options.json:
        _print_json(found, graph, options)
    else:
        print_advice(found, job)
    if not found.winner:
        raise UserError("No backend gave a correct result on this graph.")


def _read_and_save_graph(options: Namespace, folder: Path) -> tuple[_GraphSummary, Path]:
    """Only the file outlasts this, so that the graph takes no memory while backends run."""
    from kernelwatch.graphfiles import converting

    graph = graphs.read(options)
    rows, cols = graph.shape
    summary = _GraphSummary(rows, cols, len(graph.rows), graph.notes)
    title = f"a {rows:,} × {cols:,} matrix with {summary.entries:,} edges, from {graph.format}"
    commands.announce(terminal.printable("; ".join([title, *graph.notes])))
    needed = (rows + cols) * options.width * _BYTES_AN_ELEMENT
    if needed > hardware.available_memory():
        raise UserError(
            f"The features, with the float64 copies that check the results, would need"
            f" {needed / 1e9:,.0f} GB. Lower --width, or leave out --keep-ids."
        )
    return summary, converting.save(graph, folder, options.dtype)


def _seconds_for_each_backend(options: Namespace, graph: _GraphSummary) -> float:
    elements = max(graph.entries, graph.rows, graph.cols) * options.width
    seconds: float = options.timeout or _USUAL_SECONDS * max(1, elements / _USUAL_ELEMENTS)
    return seconds * _LAYER_FACTOR if options.layer else seconds


def _print_json(found: Advice, graph: _GraphSummary, options: Namespace) -> None:
    names = ("width", "dtype", "device", "mode", "fixed_weights", "layer")
    asked = {name: getattr(options, name) for name in names}
    print(json.dumps({**dataclasses.asdict(graph), **asked, **dataclasses.asdict(found)}, indent=1))


def print_advice(found: Advice, job: Job) -> None:
    """The answer and its code come first, and then the figures behind it."""
    ranked = [backend for backend in found.backends if backend.seconds]
    if ranked:
        print(terminal.wrapped(_recommendation(ranked, job)))
        print()
        for line in ranked[0].usage.splitlines():
            print(f"    {line}".rstrip())
        print()
    print(_title(found, job), flush=True)
    terminal.print_table(
        "",
        ("backend", "time", "× the best", "peak memory", "error", "preparation", "of bandwidth"),
        [_row(backend, ranked[0]) for backend in ranked],
    )
    if any(backend.interval for backend in ranked):
        confidence = 1 - advice.PLAN.thresholds.risk
        print(f"In brackets: the {confidence:.1%} confidence interval.")
    terminal.print_lines(_failure(backend) for backend in found.backends if not backend.seconds)


def _title(found: Advice, job: Job) -> str:
    work = "Training" if job.training else "Inference"
    if job.layer:
        work += f" of a {job.layer} layer"
    elif job.training and job.fixed_weights:
        work += " with fixed edge weights"
    device, torch = names.device(job.device), found.provenance.get("torch")
    return f"{work} on {device}, with {job.width} features in {job.dtype}, and torch {torch}:"


def _row(backend: BackendAdvice, best: BackendAdvice) -> list[str]:
    assert backend.seconds and best.seconds
    time = quantity(backend.seconds, "seconds")
    if backend.samples == 1:
        time += " (one sample)"
    ratio = f"{backend.seconds / best.seconds:.2f}"
    if backend.interval:
        low, high = backend.interval
        ratio += f" ({low:.2f} to {high:.2f})"
    elif backend is not best:
        ratio = f"about {digits(backend.seconds / best.seconds, 2)}"
    return [
        _label(backend),
        time,
        ratio,
        _quantity_or_blank(backend.memory, "bytes"),
        _quantity_or_blank(backend.error, ""),
        _quantity_or_blank(backend.prepare_seconds, "seconds"),
        "" if backend.share is None else f"{backend.share:.1%}",
    ]


def _quantity_or_blank(value: float | None, unit: str) -> str:
    return "" if value is None else quantity(value, unit)


def _failure(backend: BackendAdvice) -> str:
    line = f"{_label(backend)}: {backend.outcome.value}: {readable_reason(backend.reason)}"
    if backend.outcome is Outcome.TIMED_OUT:
        line += "; --timeout gives it longer"
    return line


def _recommendation(ranked: Sequence[BackendAdvice], job: Job) -> str:
    best, *others = ranked
    assert best.seconds
    work = "A forward and backward pass" if job.training else "A forward pass"
    speed = f"{work} takes {quantity(best.seconds, 'seconds')} on {names.device(job.device)}"
    tied = [backend for backend in others if backend.ties_with_winner]
    if others and others[0].seconds and not tied:
        lead = times(others[0].seconds / best.seconds)
        speed += f", and {lead} as long with the next best, {_label(others[0])}"
    sentences = [f"Use {_label(best)}.", f"{speed}."]
    if same := [_label(one) for one in tied if one.verdict is Verdict.SAME]:
        margin = advice.PLAN.thresholds.time
        sentences.append(f"As fast, to within {margin:.0%}: {listed(same)}.")
    if unclear := [_label(one) for one in tied if one.verdict is not Verdict.SAME]:
        sentences.append(f"The timings vary too much to tell it from {listed(unclear)}.")
    if job.layer:
        sentences.append("Given PyG's `layer`, `x` and `edge_index`, write:")
    else:
        sentences.append(
            "Given the tensors `rows`, `cols`, `values` and `dense`, and a `shape`, write:"
        )
    return " ".join(sentences)


def _label(backend: BackendAdvice) -> str:
    return names.backend(backend.backend)
