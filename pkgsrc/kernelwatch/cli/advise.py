"""`kernelwatch advise`: which spmm backend to use on a graph."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.cli import arguments, graphs, project
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import advice
from kernelwatch.measure import hardware, settings
from kernelwatch.measure.record import DEVICES, DTYPES
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import quantity
from kernelwatch.results.quantities import CLOSE
from kernelwatch.system import commands, machine_lock
from kernelwatch.workloads.advice.job import LAYERS, Job

_SECONDS, _AT_ELEMENTS = 12, 64e6  # for each backend; more for more nnz × width
_BYTES_AN_ELEMENT = 32  # of the dense operands, with their float64 references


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
    from kernelwatch.graphfiles import converting

    if options.width < 1:
        raise UserError(f"--width must be positive, not {options.width}.")
    settings.validate()
    graph = graphs.read(options)
    shape, nnz = graph.shape, len(graph.rows)
    title = f"{shape[0]:,} × {shape[1]:,} with nnz {nnz:,}, from {graph.format}"
    commands.announce(terminal.printable("; ".join([title, *graph.notes])))
    if (needed := sum(shape) * options.width * _BYTES_AN_ELEMENT) > hardware.available_memory():
        raise UserError(
            f"The features and their references alone need {needed / 1e9:,.0f} GB. Lower --width,"
            " or leave out --keep-ids."
        )
    seconds = options.timeout or _SECONDS * max(1, max(nnz, *shape) * options.width / _AT_ELEMENTS)
    with tempfile.TemporaryDirectory() as scratch:
        path, notes = converting.save(graph, Path(scratch), options.dtype), graph.notes
        del graph
        training = options.mode == "training"
        job = Job(
            str(path),
            options.width,
            options.dtype,
            options.device,
            training,
            options.fixed_weights,
            seconds * (3 if options.layer else 1),
            options.layer or "",
        )
        with machine_lock.machine():
            stack = runtime.for_advice(project.find_root(), options.python, Path(scratch))
            found = advice.run(stack, job, commands.announce)
    if options.json:
        asked = {
            key: getattr(options, key)
            for key in ("width", "dtype", "device", "mode", "fixed_weights", "layer")
        }
        read = {"rows": shape[0], "cols": shape[1], "entries": nnz, "notes": notes}
        print(json.dumps({**read, **asked, **dataclasses.asdict(found)}, indent=1))
    else:
        _show(found, options)
    if not found.winner:
        raise UserError("No backend gave a checked result.")


def _show(found: advice.Advice, options: Namespace) -> None:
    ranked = [entry for entry in found.backends if entry.seconds]
    best = found.backends[0].seconds or 1

    def shown(value: float | None, unit: str) -> str:
        return "" if value is None else quantity(value, unit)

    gradients = " with fixed weights" * (options.fixed_weights and options.mode == "training")
    subject = f" of {options.layer}" if options.layer else gradients
    terminal.print_table(
        f"{options.mode.capitalize()}{subject} at width {options.width}, in {options.dtype}, on"
        f" {options.device}; torch {found.provenance.get('torch')}",
        ("backend", "time", "× the best", "peak memory", "error", "preparation", "of bandwidth"),
        (
            (
                entry.backend,
                shown(entry.seconds, "seconds") + " (one sample)" * (entry.samples == 1),
                f"{(entry.seconds or 0) / best:.2f}",
                shown(entry.memory, "bytes"),
                shown(entry.error, ""),
                shown(entry.prepare_seconds, "seconds"),
                "" if entry.share is None else f"{entry.share:.1%}",
            )
            for entry in ranked
        ),
    )
    for entry in found.backends[len(ranked) :]:
        remedy = "; --timeout gives it longer" * (entry.outcome == "timed out")
        print(terminal.printable(f"{entry.backend}: {entry.outcome}: {entry.reason}{remedy}"))
    if ranked:
        close = [entry.backend for entry in ranked[1:] if (entry.seconds or 0) < CLOSE * best]
        tie = f" Within noise of it: {', '.join(close)}." * bool(close)
        given = "tensors rows, cols, values and dense, and a shape"
        given = "PyG's layer, x and edge_index" if options.layer else given
        print(f"\nUse {found.winner}.{tie} With {given}:\n")
        print(*(f"    {line}".rstrip() for line in ranked[0].usage.splitlines()), sep="\n")
