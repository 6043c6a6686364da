"""Where asv would save or remove a result file, the runs are changed and exported."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import early_errors, exporting, running
from kernelwatch.asv_plugin.repository import Timeline
from kernelwatch.project import asv_conf, vcs
from kernelwatch.results import runs, store
from kernelwatch.results.runs import Run
from kernelwatch.system import commands, machine_lock


def before_measuring(stock: Callable[..., Any], conf: Any, *arguments: Any, **options: Any) -> Any:
    asv_conf.check(conf)
    early_errors.check_patterns(options.get("bench") or options.get("benchmark"))
    with (
        machine_lock.machine(),
        mock.patch.object(Timeline, "adds_rows", True),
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
    """What was measured has been exported with its ring. Otherwise `asv rm` took benchmarks out."""
    if not running.is_saved(results):
        _remove(results, Path(results_dir), kept=results.get_all_result_keys())


def remove(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    _remove(results, Path(results_dir), kept=())


def _remove(results: Any, folder: Path, kept: Iterable[str]) -> None:
    """The runs stay as they are. A further one says which of their results no longer count."""
    setup, id = running.setup_of(results), results.commit_hash
    machine = setup["params"]["machine"]
    for point in history.points_of(store.read(folder, machine), {}):
        if (point.id, point.environment) == (id, results.env_name):
            removed = tuple((id, name) for name in sorted(point.tables.keys() - set(kept)))
            store.add(Run(runs.REMOVAL, runs.now(), setup, {}, (), removed), folder)
    exporting.refresh(folder, machine)
