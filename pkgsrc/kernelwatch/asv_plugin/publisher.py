"""`asv publish`: writes our site, and has asv write its explorer behind it.

asv's explorer would find steps by its own statistics, which could contradict our pages. So asv is
given a fresh export of the runs, and while it publishes, the patches at the end of this module
hand it the judge's steps. The old site stays in place until the new one is whole.
"""

from __future__ import annotations

import contextlib
import copy
import multiprocessing
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv.console import log
from asv.repo import get_repo

from kernelwatch.analysis import history
from kernelwatch.asv_plugin.publishing import explorer
from kernelwatch.asv_plugin.publishing.explorer_data import Explorer, GraphLine
from kernelwatch.errors import UserError
from kernelwatch.project import asv_conf, costs
from kernelwatch.results import axes, store, trials
from kernelwatch.results.points import Point

_Pages = dict[str, bytes]  # by their path in the site


@dataclass
class _Publication:
    """What the patches need while asv's own `publish` runs."""

    data: Explorer
    results: list[Any] | None = None  # asv's `Results`, once it has read them


_publication: ContextVar[_Publication] = ContextVar("publication")


@store.without_collecting()
def publish(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    from kernelwatch.site import building, histories  # they need what a pack does not carry

    asv_conf.check(conf)
    repo = get_repo(conf)
    results = Path(conf.results_dir)
    prices = costs.load(repo.project)
    definitions = store.definitions(results)
    points = _points_to_publish(repo, results, range_spec)
    site = histories.gather(
        repo.project, points, definitions, conf.project, prices, trials.read(results)
    )
    revisions = repo.get_revisions({point.id for point in points})
    data = Explorer(points, site.series, site.steps, definitions, revisions)
    with (
        _folder_to_replace(Path(conf.html_dir)) as new_site,
        _made_meanwhile(lambda: building.files_of(site)) as wait_for_pages,
        tempfile.TemporaryDirectory() as exported,
    ):
        data.export(results, Path(exported))
        with _publishing(data):
            status = stock(_conf_for_asv(conf, repo, exported, new_site), range_spec, **options)
        log.info("Writing kernelwatch's pages")
        pages = wait_for_pages()
        explorer.adapt(new_site)
        for name, content in pages.items():
            (new_site / name).parent.mkdir(exist_ok=True)
            (new_site / name).write_bytes(content)
    return status


def _points_to_publish(repo: Any, results: Path, range_spec: str | list[str] | None) -> list[Point]:
    places = axes.by_history(repo.project, repo.releases)
    points = history.all_points(results)
    if missing := axes.missing_from_clone(repo.project, points, places):
        raise UserError(f"{missing} Nothing was published.")
    if range_spec is None:
        return points
    ids = repo.get_hashes_from_range(range_spec) if isinstance(range_spec, str) else range_spec
    return [point for point in points if point.id in ids]


def _conf_for_asv(conf: Any, repo: Any, results_dir: str, html_dir: Path) -> Any:
    own = copy.copy(conf)
    own.results_dir = results_dir
    own.html_dir = str(html_dir)
    own.branches = list(dict.fromkeys([*conf.branches, *repo.releases.axes]))
    return own


@contextlib.contextmanager
def _folder_to_replace(site: Path) -> Iterator[Path]:
    """asv starts by deleting its folder, so it is given another until the new site is whole."""
    site = site.resolve()
    if site.exists() and not site.is_dir():
        raise UserError(f"html_dir is {site}, which is not a folder.")
    new = site.with_name(f".{site.name}.new.partial")
    old = site.with_name(f".{site.name}.old.partial")
    try:
        yield new
        shutil.rmtree(old, ignore_errors=True)
        if site.exists():
            site.rename(old)
        new.rename(site)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


@contextlib.contextmanager
def _made_meanwhile(make_pages: Callable[[], _Pages]) -> Iterator[Callable[[], _Pages]]:
    """In a process of its own. An executor would bring a thread, and asv forks too."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_pages_or_error() -> None:
        receiver.close()
        with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
            try:
                sender.send(make_pages())
            except UserError as error:
                sender.send(str(error))

    def wait_for_pages() -> _Pages:
        try:
            answer: _Pages | str = receiver.recv()
        except EOFError:
            answer = "The process that makes kernelwatch's pages ended without them."
        if isinstance(answer, str):
            raise UserError(answer)
        return answer

    child = context.Process(target=send_pages_or_error)
    child.start()
    sender.close()
    try:
        yield wait_for_pages
    finally:
        child.kill()
        child.join()
        receiver.close()


@contextlib.contextmanager
def _publishing(data: Explorer) -> Iterator[None]:
    token = _publication.set(_Publication(data))
    try:
        yield
    finally:
        _publication.reset(token)


# Patches of functions that asv calls only while it publishes.


def detect_steps(stock: Callable[..., Any], graphs: Any, *_: Any, **__: Any) -> None:
    _publication.get().data.detect_steps(graphs)


def list_regressions(
    stock: Callable[..., Any],
    regressions: list[Any],
    revision_to_hash: Any,
    repo: Any,
    all_params: Any,
    graph_data: Any,
    graph: Any,
) -> None:
    line = GraphLine(graph, *graph_data)
    regressions += _publication.get().data.regressions(line, repo, all_params)


def results_read_once(stock: Callable[..., Any], results_dir: str) -> Iterator[Any]:
    publication = _publication.get()
    if publication.results is None:
        publication.results = list(stock(results_dir))
    return iter(publication.results)
