"""Puts our site in front of the explorer that `asv publish` writes."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from asv.console import log
from asv.graph import GraphSet
from asv.plugins.regressions import Regressions
from asv.repo import get_repo
from asv.results import Results

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import explorer
from kernelwatch.asv_plugin.explorer_data import Explorer
from kernelwatch.errors import UserError
from kernelwatch.project import asv_conf, costs
from kernelwatch.results import axes, store

_Pages = dict[str, bytes]


@store.without_collecting()
def publish(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    from kernelwatch.site import building, histories  # they need what a pack does not carry

    asv_conf.check(conf)
    repo, results = get_repo(conf), Path(conf.results_dir)
    conf.branches = list(
        dict.fromkeys([*conf.branches, *(row.axis for row in repo.releases.libraries)])
    )
    prices = costs.load(repo.project)  # a mistake there must not cost the old site
    known, place_of = store.definitions(results), axes.by_history(repo.project, repo.releases)
    stored = history.all_points(results)
    if missing := axes.missing_from_clone(repo.project, stored, place_of):
        raise UserError(f"{missing} Nothing was published.")
    only = repo.get_hashes_from_range(range_spec) if isinstance(range_spec, str) else range_spec
    stored = [point for point in stored if only is None or point.id in only]
    site = histories.gather(repo.project, stored, known, conf.project, prices)
    revisions = repo.get_revisions({point.id for point in stored})
    data = Explorer(stored, site.series, site.steps, known, revisions)
    with (
        _replacing(conf, Path(conf.html_dir)) as new,
        _meanwhile(lambda: building.files_of(site)) as wait,
        tempfile.TemporaryDirectory() as scratch,
    ):
        data.export(results, Path(scratch))
        with (
            mock.patch.object(conf, "results_dir", scratch),
            mock.patch.object(GraphSet, "detect_steps", lambda *a, **_: data.detect_steps(a[0])),
            mock.patch.object(Regressions, "_process_regression", data.list_regressions),
            # It would read every file three times.
            mock.patch.object(Results, "load", staticmethod(functools.cache(Results.load))),
        ):
            status = stock(conf, range_spec, **options)
        log.info("Writing kernelwatch's pages")
        pages = wait()
        explorer.adapt(new)
        for name, content in pages.items():
            (new / name).parent.mkdir(exist_ok=True)
            (new / name).write_bytes(content)
    return status


@contextlib.contextmanager
def _replacing(conf: Any, site: Path) -> Iterator[Path]:
    """asv starts by deleting its folder, so it is given another until the new site is whole."""
    site = site.resolve()
    if site.exists() and not site.is_dir():
        raise UserError(f"html_dir is {site}, which is not a folder.")
    new, old = (site.with_name(f".{site.name}.{age}.partial") for age in ("new", "old"))
    try:
        with mock.patch.object(conf, "html_dir", str(new)):
            yield new
        shutil.rmtree(old, ignore_errors=True)
        if site.exists():
            site.rename(old)
        new.rename(site)
    finally:
        for folder in (new, old):
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _meanwhile(work: Callable[[], _Pages]) -> Iterator[Callable[[], _Pages]]:
    """In a process of its own. An executor would bring a thread, and asv forks too."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def answer() -> None:
        receiver.close()
        with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
            try:
                sender.send(work())
            except UserError as error:
                sender.send(str(error))

    def wait() -> _Pages:
        try:
            found: _Pages | str = receiver.recv()
        except EOFError:
            found = "The process that makes kernelwatch's pages ended without them."
        if isinstance(found, str):
            raise UserError(found)
        return found

    child = context.Process(target=answer)
    child.start()
    sender.close()
    try:
        yield wait
    finally:
        child.kill()
        child.join()
        receiver.close()
