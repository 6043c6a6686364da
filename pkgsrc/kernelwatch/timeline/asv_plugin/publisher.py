"""Puts our site in front of the explorer that `asv publish` writes."""

from __future__ import annotations

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.commands.publish import Publish
from asv.console import log
from asv.repo import get_repo

from kernelwatch.errors import UserError
from kernelwatch.timeline import costs, points
from kernelwatch.timeline.asv_plugin import explorer, storage
from kernelwatch.timeline.asv_plugin.hooks import wrap


def install() -> None:
    # Not an OutputPublisher, which runs before asv has written its index.
    wrap(Publish, "run", _publish)


def _publish(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    from kernelwatch.site import building, histories  # they need what a pack does not carry

    repo, site = get_repo(conf), Path(conf.html_dir)
    prices = costs.load(repo.project)  # a mistake there must not cost the old site
    with storage.loading_once():
        status = stock(conf, range_spec, **options)
    log.info("Writing kernelwatch's pages")
    gc.disable()  # all that is read stays in use, and searching it takes a third of the time
    try:
        only = repo.get_hashes_from_range(range_spec) if isinstance(range_spec, str) else range_spec
        stored = []
        for point in points.read_all(Path(conf.results_dir)):
            if isinstance(point, UserError):
                log.warning(str(point))
            elif only is None or point.id in only:
                stored.append(point)
        found = histories.gather(repo.project, Path(conf.results_dir), stored, conf.project, prices)
        pages = building.files_of(found)
    finally:
        gc.enable()
    explorer.adapt(site)
    for name, content in pages.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_bytes(content)
    return status
