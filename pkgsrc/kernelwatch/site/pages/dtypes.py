"""What each dtype costs in error and gains in time, its share of the limit, and GPU against CPU."""

from __future__ import annotations

from collections import Counter, defaultdict

from kernelwatch.analysis import derived
from kernelwatch.reporting.text import quantity, rate, times
from kernelwatch.results.points import plain
from kernelwatch.site import blocks, links
from kernelwatch.site.blocks import Axis, Block, Chart, Dot, Entry, Line, Page, Section, Table, Text
from kernelwatch.site.histories import Site, Snapshot

_DISTANCE, _MATMUL = "dtypes.Distance.track_", "dtypes.Matmul.track_"
_KERNELS = [f"dtypes.{name}.track_time" for name in ("Matmul", "Clone", "Distance")]
_DTYPES = ("float64", "float32", "tf32", "float16", "bfloat16")
_LEAST_ERROR = 1e-17  # an exact result has no place on a log scale


def build(site: Site) -> Page:
    found = blocks.by_device(site, "dtypes.", _blocks)
    found[2:2] = _gpu_against_cpu(site)
    return Page(
        "Dtypes",
        "Errors are relative, against float64 on the same rounded inputs. A share is the least time"
        " that the machine's measured ceilings allow, over the time taken; data that fits in a"
        " cache can pass 100%.",
        found or blocks.not_measured("There is no dtype result.", "asv run HEAD -b dtypes"),
    )


def _blocks(site: Site, snapshot: Snapshot) -> list[Block]:
    ceilings = [one for one in derived.ceilings(snapshot.point) if one.device == snapshot.device]
    rows = [[c.limit, rate(c.measured, c.limit), rate(c.paper, c.limit)] for c in ceilings]
    shares = derived.shares(snapshot.point)
    hint = "Shares of the limit take the ceilings."
    return [
        _half_precision(snapshot),
        *_time_against_error(snapshot, _MATMUL, "matmul", fixed=1),
        *_time_against_error(snapshot, _DISTANCE, "distance", fixed=2),
        Table("Ceilings", ["limit", "measured", "on paper"], rows),
        *([] if rows else blocks.not_measured(hint, "asv run HEAD -b Ceiling")),
        *(_shares(site, snapshot, benchmark, shares) for benchmark in _KERNELS),
    ]


def _half_precision(snapshot: Snapshot) -> Table:
    """At the largest size that has all three dtypes."""
    rows: list[list[Entry | str]] = []
    dtypes = ("float16", "float32", "float64")
    for suite, at in ((_MATMUL, 1), (_DISTANCE, 2)):
        seconds, errors = (snapshot.cells(suite + name) for name in ("time", "relative_error"))
        largest = {}
        for key in sorted(seconds, key=lambda key: float(key[0])):
            keys = [(*key[:at], dtype, *key[at + 1 :]) for dtype in dtypes]
            is_whole = all(k in errors and k in seconds and seconds[k].value for k in keys)
            if is_whole and key[1:at] in ((), ("2",)):
                largest[key[at + 1 :]] = keys
        for method, keys in largest.items():
            half, *wider = (seconds[key].value or 0 for key in keys)
            speeds = [
                f"{times(other / half)} faster" if other > half else f"{times(half / other)} slower"
                for other in wider
            ]
            title = f"distance by {method[0]}" if method else "matmul"
            found = (Entry(quantity(errors[key].reading.value or 0, "")) for key in keys)
            rows.append([f"{title}, size {keys[0][0]}", *speeds, *found])
    headers = ["", "against float32", "against float64", *(f"error in {d}" for d in dtypes)]
    return Table("What float16 gains and costs", headers, rows)


def _time_against_error(snapshot: Snapshot, suite: str, title: str, fixed: int) -> list[Block]:
    """At the largest of the sizes with the most numbers. The dtype follows `fixed` keys."""
    seconds, errors = (snapshot.cells(suite + name) for name in ("time", "relative_error"))
    counts = Counter(key[:fixed] for key, cell in seconds.items() if cell.value and key in errors)
    if not counts:
        return []
    size = max(counts, key=lambda key: (counts[key], float(key[0])))
    lines = defaultdict(list)
    for key, cell in seconds.items():
        if key[:fixed] == size and cell.value and key in errors:
            error = max(errors[key].reading.value or 0, _LEAST_ERROR)
            link = blocks.link(snapshot, suite + "time", key)
            lines[key[fixed]].append(Dot(error, cell.value, " ".join(key[fixed + 1 :]), link))
    return [
        Chart(
            f"Time against error: {title}, size {', p = '.join(size)}",
            Axis("relative error"),
            Axis("time", "seconds"),
            [Line(name, lines[name], at) for at, name in enumerate(_DTYPES) if name in lines],
            joined=False,
        )
    ]


def _shares(site: Site, snapshot: Snapshot, benchmark: str, every: list[derived.Share]) -> Table:
    shares = {plain(one.params): one.share for one in every if one.benchmark == benchmark}
    grid: dict[str, dict[str, Entry]] = defaultdict(dict)
    for key in snapshot.cells(benchmark):
        found = blocks.entry(site, snapshot, benchmark, key)
        if (share := shares.get((snapshot.device, *key))) is not None:
            text = f"{share:.0%}" if share >= 0.01 else "<1%"
            found = Entry(found.text, found.link, text, min(share, 1))
        (dtype,) = set(key) & set(_DTYPES)
        grid[" ".join(part for part in key if part != dtype)][dtype] = found
    columns = [dtype for dtype in _DTYPES if any(dtype in row for row in grid.values())]
    others = site.definitions[benchmark].param_names[1:] if grid else []
    return Table(
        f"{benchmark.split('.')[1]}: time, and share of the limit",
        [", ".join(name for name in others if name not in ("dtype", "arithmetic")), *columns],
        [
            [case, *(row.get(dtype, Entry("not run", gap=True)) for dtype in columns)]
            for case, row in grid.items()
        ],
    )


def _gpu_against_cpu(site: Site) -> list[Block]:
    first = {one.device: one for one in reversed(site.snapshots("dtypes."))}
    if len(first) < 2:
        return []
    cpu, gpu = first["cpu"], first["cuda"]
    rows: list[list[Entry | str]] = []
    for benchmark in _KERNELS:
        on_cpu = cpu.cells(benchmark)
        for key, cell in gpu.cells(benchmark).items():
            if cell.value and key in on_cpu and (slow := on_cpu[key].value):
                rows.append(
                    [
                        " ".join([benchmark.split(".")[1].lower(), *key]),
                        *(blocks.entry(site, one, benchmark, key) for one in (cpu, gpu)),
                        times(slow / cell.value),
                        _over_numpy(cpu, benchmark, key, cell.value),
                    ]
                )
    note = f"{links.snapshot(gpu)}, against {links.snapshot(cpu)}. Transfers are not counted."
    table = Table("", ["case", "CPU", "GPU", "the GPU's gain", "over NumPy"], rows)
    return [Section("GPU against CPU", [Text(note), table])]


def _over_numpy(cpu: Snapshot, benchmark: str, key: tuple[str, ...], seconds: float) -> str:
    cell = cpu.cells(benchmark).get((*key[:-1], "numpy"))
    return times(cell.value / seconds) if cell and cell.value else ""
