"""All-reduce, rank by rank."""

from __future__ import annotations

from kernelwatch.reporting.text import quantity
from kernelwatch.site import blocks
from kernelwatch.site.blocks import Block, Entry, Page, Table
from kernelwatch.site.histories import Site, Snapshot

_TIME = "allreduce.AllReduce.track_time"


def build(site: Site) -> Page:
    missing = blocks.not_measured("There is no all-reduce result.", "asv run HEAD -b allreduce")
    return Page(
        "All-reduce",
        "A sum over the ranks of one machine. The history keeps the slowest rank of each call;"
        " each rank's own figure is its median. With more ranks than cores, they wait for a core.",
        blocks.by_device(site, "allreduce.", _blocks) or missing,
    )


def _blocks(site: Site, snapshot: Snapshot) -> list[Block]:
    cells = snapshot.cells(_TIME)
    each = {key: cell.reading.details.get("ranks", []) for key, cell in cells.items()}
    most = max(map(len, each.values()), default=0)
    rows: list[list[Entry | str]] = [
        [
            f"{key[0]} ranks, {key[1]} {key[2]}",
            blocks.entry(site, snapshot, _TIME, key),
            *(Entry(quantity(one, "seconds"), bar=one / max(ranks)) for one in ranks),
            *[""] * (most - len(ranks)),
        ]
        for key, ranks in each.items()
    ]
    headers = ["case", "slowest of each call", *(f"rank {rank}" for rank in range(most))]
    return [Table("A longer bar is a slower rank", headers, rows)]
