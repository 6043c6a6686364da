"""Every file of the site. The same results give the same bytes."""

from __future__ import annotations

from pathlib import Path

from kernelwatch.reporting import published, standing_faults
from kernelwatch.site import exports, rendering, scripts, tables
from kernelwatch.site.histories import Site
from kernelwatch.site.pages import allreduce, dtypes, front, launches, machines, spmm

_STATIC = Path(__file__).with_name("static")


def files_of(site: Site) -> dict[str, bytes]:
    texts = {}

    shared = {"project": site.project, "has_our_suites": site.has_our_suites}
    modules = (spmm, dtypes, launches, allreduce, machines) if site.has_our_suites else ()

    def page(file: str, template: str, **values: object) -> None:
        texts[file] = rendering.render(template, file=file, **shared, **values)

    found = front.build(site)
    page(
        "index.html",
        "front.html",
        front=found,
        headlines=front.HEADLINES,
        faults_title=standing_faults.TITLE,
    )
    page("findings.html", "findings.html", front=found)
    for module in modules:
        page(f"{module.__name__.rpartition('.')[2]}.html", "page.html", page=module.build(site))
    for name in ("upgrade.html", "cases.html", "explorer.html"):
        page(name, name)
    downloads = {f"data/{exports.csv_name(history)}": history for history in site.histories}
    page("data.html", "data.html", downloads=downloads)
    page("tables.html", "tables.html", sections=tables.sections(site))

    texts[published.FILE] = published.to_json(site.stories)
    everything = exports.everything(site)
    texts["data/results.json"] = exports.to_json(everything)
    texts |= scripts.case_scripts(site, everything) | scripts.upgrade_scripts(site)
    return {
        **{name: text.encode(errors="replace") for name, text in texts.items()},
        **{name: exports.to_csv(site, history) for name, history in downloads.items()},
        **{f"static/{path.name}": path.read_bytes() for path in sorted(_STATIC.iterdir())},
    }
