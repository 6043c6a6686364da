"""Saving and loading results: merged, atomic, and never infinite."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from asv.console import log
from asv.results import Results

from kernelwatch.asv_plugin import early_errors, recording, resuming
from kernelwatch.asv_plugin.repository import Timeline
from kernelwatch.measure.record import Outcome
from kernelwatch.project import asv_conf, vcs
from kernelwatch.results import merging, points, quarantine
from kernelwatch.system import commands, files, machine_lock


def before_reading(stock: Callable[..., Any], conf: Any, *arguments: Any, **options: Any) -> Any:
    asv_conf.check(conf)
    conf.kernelwatch_points = quarantine.set_aside_damaged(Path(conf.results_dir))
    return stock(conf, *arguments, **options)


def before_measuring(stock: Callable[..., Any], conf: Any, *arguments: Any, **options: Any) -> Any:
    asv_conf.check(conf)
    early_errors.check_patterns(options.get("bench") or options.get("benchmark"))
    with (
        machine_lock.machine(),
        mock.patch.object(Timeline, "adds_rows", True),
        commands.interrupted_by(signal.SIGTERM, signal.SIGUSR2),
    ):
        results = Path(conf.results_dir)
        vcs.set_merge_driver(Path(conf.repo).absolute(), results.absolute())
        recording.begin(quarantine.set_aside_damaged(results))
        status = stock(conf, *arguments, **options)
        resuming.finish()
        quarantine.set_aside_damaged(results)  # the new times may have moved a reference
        return status


def open_pool(stock: Callable[..., Any], *arguments: Any) -> Any:
    """A pool ends its workers with SIGTERM, and can wait for ever on one that has our handler.

    Nothing is measured while a pool is open, so the signal has nothing to save.
    """
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    pool = stock(*arguments)
    terminate = pool.terminate

    def end() -> None:
        terminate()
        signal.signal(signal.SIGTERM, handler)

    pool.terminate = end
    return pool


def load_finite(stock: Callable[..., Any], path: str, machine_name: str | None = None) -> Any:
    results = stock(path, machine_name=machine_name)
    for name, values in results._results.items():
        for index, value in enumerate(values or ()):
            values[index] = points.measurable(value)
            if value is not None and values[index] is None:
                what = "an infinite" if value in (math.inf, -math.inf) else "an impossible"
                log.warning(f"{path}: {what} result of {name} is taken as a failure")
    for stats in results._stats.values():  # asv weighs each result by its interval
        for index, entry in enumerate(stats or ()):
            if entry and None in map(points.measurable, filter(None, entry.values())):
                stats[index] = None
    return results


@contextlib.contextmanager
def loading_once() -> Iterator[None]:
    """For `publish`, which changes no result, and would read every file three times."""
    with mock.patch.object(Results, "load", staticmethod(functools.cache(Results.load))):
        yield


def save_merged(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        stock(results, scratch)
        point = points.read(Path(scratch, results._filename))
    folder = Path(results_dir)
    readings = recording.readings_of(results)
    with files.locked(folder):
        if readings is None:  # `asv rm` has taken benchmarks out
            stored = points.read(point.path(folder))
            stored.tables = {name: t for name, t in stored.tables.items() if name in point.tables}
            points.write(stored, folder)
            return
        merge = merging.merge_with_stored(_measured(point, readings), folder)
        if merge.changed:
            points.write(merge.point, folder)
    if kept := [clash for clash in merge.kept if clash.stored.reading.outcome is Outcome.OK]:
        log.warning(f"Kept {len(kept)} stored numbers for which this run had nothing as good")


def _measured(point: points.Point, readings: recording.Readings) -> points.Point:
    """The point cut down to this run's cases, each with its reading."""
    tables = {}
    for name, by_index in readings.items():
        table = point.tables[name]
        grid = list(itertools.product(*table.grid))
        cells = {
            grid[index]: points.with_reading(table.cells.get(grid[index]), reading)
            for index, reading in by_index.items()
        }
        tables[name] = dataclasses.replace(table, cells=cells)
    return points.Point(point.header, tables)
