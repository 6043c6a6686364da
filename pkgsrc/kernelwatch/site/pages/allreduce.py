"""All-reduce, rank by rank."""

from __future__ import annotations

from kernelwatch.analysis.cells import RANKS
from kernelwatch.measure import metrics
from kernelwatch.reporting import names
from kernelwatch.reporting.text import quantity
from kernelwatch.site import blocks
from kernelwatch.site.blocks import Block, Entry, Page, Section, TableBlock
from kernelwatch.site.histories import Site, Snapshot

_TIME = f"allreduce.AllReduce.{metrics.TIME.method_name}"


def build(site: Site) -> Page:
    missing = blocks.not_measured("There is no all-reduce result.", "asv run HEAD -b allreduce")
    return Page(
        "All-reduce",
        "A sum over the ranks of one machine. The history keeps the slowest rank of each call."
        " With more ranks than cores, they wait for a core.",
        [*(blocks.by_device(site, "allreduce.", _blocks) or missing), *_by_release(site)],
    )


def _blocks(site: Site, snapshot: Snapshot) -> list[Block]:
    cells = snapshot.cells(_TIME)
    each = {key: cell.reading.details.get(RANKS, []) for key, cell in cells.items()}
    most = max(map(len, each.values()), default=0)
    rows: list[list[Entry | str]] = []
    for key, ranks in each.items():
        entries = [Entry(quantity(seconds, "seconds")) for seconds in ranks]
        padding = [""] * (most - len(ranks))
        rows.append([_label(key), blocks.entry(site, snapshot, _TIME, key), *entries, *padding])
    headers = ["case", "slowest rank of each call", *(f"rank {rank}" for rank in range(most))]
    return [TableBlock("Median time of a call", headers, rows)]


def _label(key: tuple[str, ...]) -> str:
    return f"{key[0]} ranks, {key[1]} {key[2]}"


def _by_release(site: Site) -> list[Block]:
    sections: list[Block] = []
    for history in site.histories:
        if not history.on_releases:
            continue
        snapshots = [Snapshot(history, name, "cpu") for name in history.points]
        measured = [one for one in snapshots if one.numbers(_TIME)]
        keys = dict.fromkeys(key for one in measured for key in one.cells(_TIME))
        rows: list[list[Entry | str]] = []
        for one in reversed(measured):
            entries = [blocks.entry(site, one, _TIME, key) for key in keys]
            rows.append([names.point(one.name), *entries])
        if len(rows) > 1:
            table = TableBlock("", ["release", *map(_label, keys)], rows)
            sections.append(Section(f"By release, on {history.label}", [table], bool(sections)))
    return sections
