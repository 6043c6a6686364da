"""Guards the stored results while asv's commands run.

asv overwrites and deletes its result files. Ours are runs that only ever grow, and asv's files are
exported from them. So where asv would save or remove a file, these patches store a run instead.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import asv_results, early_errors, exporting, running
from kernelwatch.asv_plugin.repository import Timeline
from kernelwatch.project import asv_conf, vcs
from kernelwatch.results import runs, store
from kernelwatch.results.runs import Run
from kernelwatch.system import commands, machine_lock


def around_measuring(stock: Callable[..., Any], conf: Any, *arguments: Any, **options: Any) -> Any:
    """For each of asv's commands that measure."""
    asv_conf.check(conf)
    early_errors.check_patterns(options.get("bench") or options.get("benchmark"))
    with (
        machine_lock.machine(),
        Timeline.adding_rows(),
        commands.interrupted_by(signal.SIGINT, signal.SIGTERM, signal.SIGUSR2),
    ):
        results = Path(conf.results_dir)
        vcs.set_merge_driver(Path(conf.repo).absolute(), results.absolute())
        store.mend(results)
        running.begin(conf)
        status = stock(conf, *arguments, **options)
        running.finish()
        return status


def save(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    if asv_results.is_saved(results):
        return  # a command that measures exports each ring itself
    # This is `asv rm`, which saves a file after it has taken some benchmarks out.
    _store_removal(results, Path(results_dir), kept=results.get_all_result_keys())


def remove(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    _store_removal(results, Path(results_dir), kept=())


def _store_removal(results: Any, folder: Path, kept: Iterable[str]) -> None:
    """The runs stay as they are. A further one says which of their results no longer count."""
    setup = asv_results.setup_for_run(results)
    machine = setup["params"]["machine"]
    for point in history.points_of(store.read(folder, machine), {}):
        if point.id == results.commit_hash and point.environment == results.env_name:
            benchmarks = sorted(point.tables.keys() - set(kept))
            removed = tuple((point.id, benchmark) for benchmark in benchmarks)
            store.add(Run(runs.REMOVAL, runs.now(), setup, {}, (), removed), folder)
    exporting.refresh(folder, machine)
