"""Adds our page to the site that `asv publish` writes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from asv.console import log
from asv.publishing import OutputPublisher

from kernelwatch.errors import UserError
from kernelwatch.timeline import points

_LAST_TAB = '<li id="nav-li-regressions"><a href="#/regressions">Regressions</a></li>'
_OUR_TAB = '<li><a href="tables.html">Tables and outcomes</a></li>'


class Tables(OutputPublisher):
    name = "tables"
    button_label = "Tables and outcomes"
    description = "Every number, its origin, and the reason for every gap"
    order = 10

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        from kernelwatch.site import tables  # needs Jinja2, which a pack does not carry

        stored = []
        for point in points.read_all(Path(conf.results_dir)):
            if isinstance(point, UserError):
                log.warning(str(point))
            elif point.id in revisions:
                stored.append(point)
        stored.sort(key=lambda point: revisions[point.id])
        definitions = [
            tables.Definition(name, entry["version"], entry["unit"], entry["param_names"])
            for name, entry in sorted(benchmarks.items())
        ]
        site = Path(conf.html_dir)
        page = tables.render(stored, definitions, repo.releases)
        (site / "tables.html").write_text(page, encoding="utf-8")
        index = site / "index.html"
        explorer = index.read_text(encoding="utf-8").replace(_LAST_TAB, _LAST_TAB + _OUR_TAB)
        index.write_text(explorer, encoding="utf-8")
