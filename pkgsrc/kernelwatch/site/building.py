"""Every file of the site. The same results give the same bytes."""

from __future__ import annotations

from pathlib import Path

from kernelwatch.reporting import published
from kernelwatch.reporting.text import quantity
from kernelwatch.site import exports, navigation, rendering, tables
from kernelwatch.site.data import cases, findings, scripts, series, upgrades, wall
from kernelwatch.site.histories import MachineHistory, Site
from kernelwatch.site.pages import (
    allreduce,
    compatibility,
    dtypes,
    finding_list,
    front,
    launches,
    machines,
    reports,
    spmm,
    totals,
    winners,
)

_STATIC = Path(__file__).with_name("static")
_TOPICS = {
    "spmm.html": spmm.build,
    "dtypes.html": dtypes.build,
    "launches.html": launches.build,
    "allreduce.html": allreduce.build,
    "machines.html": machines.build,
}


def files_of(site: Site) -> dict[str, bytes]:
    everything = exports.to_json(exports.everything(site))
    downloads = {name: exports.to_csv(site, history) for name, history in _downloads(site).items()}
    downloads["data/results.json"] = everything.encode(errors="replace")
    # The compressed file has none, as its size depends on the version of zlib.
    sizes = {name: quantity(len(content), "bytes") for name, content in downloads.items()}
    texts = {
        **_pages(site, sizes),
        **_scripts_of_data(site),
        published.FILE: published.to_json(site.groups_by_cause),
    }
    return {
        **{name: text.encode(errors="replace") for name, text in texts.items()},
        "data/results.json.gz": exports.compressed(everything),
        **downloads,
        **{f"static/{path.name}": path.read_bytes() for path in sorted(_STATIC.iterdir())},
    }


def _pages(site: Site, sizes: dict[str, str]) -> dict[str, str]:
    texts = {}
    frame = {"project": site.project, "navigation": navigation.build(site)}

    def page(file: str, template: str = "", **values: object) -> None:
        texts[file] = rendering.render(template or file, file=file, **frame, **values)

    page(
        "index.html",
        "front.html",
        front=front.build(site),
        is_about_upgrades=site.is_about_upgrades,
        backends=winners.advice(site) if site.has_our_suites else [],
    )
    page("findings.html", page=finding_list.build(site))
    page("finding.html")
    page("upgrade.html")
    page("cases.html", totals=totals.of_operations(site))
    page("data.html", totals=totals.of_measurements(site), downloads=_downloads(site), sizes=sizes)
    page("tables.html", sections=tables.sections(site))
    page("explorer.html")
    if site.compatibility.has_trials:
        page("compatibility.html", page=compatibility.build(site.compatibility))
    if public_reports := reports.build(site):
        page("reports.html", page=public_reports)
    if site.has_our_suites:
        for file, build in _TOPICS.items():
            page(file, "page.html", page=build(site))
    return texts


def _scripts_of_data(site: Site) -> dict[str, str]:
    data_by_name: dict[str, object] = {"site": series.site_data(site)}
    for module in (cases, findings, upgrades, wall):
        data_by_name |= module.data_by_name(site)
    return scripts.as_files(data_by_name)


def _downloads(site: Site) -> dict[str, MachineHistory]:
    return {f"data/{exports.csv_name(history)}": history for history in site.histories}
