"""The pages that a site has, as its header lists them."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.site.histories import Site
from kernelwatch.site.pages import reports


@dataclass(frozen=True)
class MenuLink:
    file: str
    name: str
    hint: str = ""  # what it answers, in the menu "More"


@dataclass(frozen=True)
class Navigation:
    main: list[MenuLink]
    more: list[MenuLink]

    def entry_for(self, file: str) -> str:
        """The file of the entry that is highlighted on that page."""
        if file == "upgrade.html" and _UPGRADING in self.main:
            return _UPGRADING.file
        return _PARENTS.get(file, file)


_UPGRADING = MenuLink("index.html", "Upgrading")
_PARENTS = {"finding.html": "findings.html", "tables.html": "data.html"}
_TOPICS = [
    MenuLink("dtypes.html", "Precision", "float16 against float32 and float64"),
    MenuLink("launches.html", "CUDA graphs", "When capturing pays off"),
    MenuLink("allreduce.html", "All-reduce", "A sum over processes"),
    MenuLink("machines.html", "Machines", "The same work on other hardware"),
]


def build(site: Site) -> Navigation:
    """It names no page that would have nothing to show."""
    home = _UPGRADING if site.is_about_upgrades else MenuLink("index.html", "History")
    main = [home, MenuLink("findings.html", "Findings")]
    more: list[MenuLink] = []
    if site.compatibility.has_trials:
        main.append(MenuLink("compatibility.html", "Compatibility"))
    if site.has_our_suites:
        main.append(MenuLink("spmm.html", "Backends"))
    benchmarks = MenuLink("cases.html", "Benchmarks", "Search for any operation")
    (more if site.has_our_suites else main).append(benchmarks)
    if site.release_histories:
        more.append(MenuLink("upgrade.html", "An upgrade in full", "Of torch or of a library"))
    if site.has_our_suites:
        more += _TOPICS
    if reports.build(site):
        more.append(MenuLink("reports.html", "Public reports", "Which of them reproduce"))
    more.append(MenuLink("data.html", "Data", "CSV, JSON and plain tables"))
    more.append(MenuLink("explorer.html", "asv's explorer", "asv's own pages"))
    return Navigation(main, more)
