"""What each dtype costs in error and gains in time, its share of the limit, and GPU against CPU."""

from __future__ import annotations

from collections import Counter, defaultdict

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.reporting.text import listed, rate, times
from kernelwatch.results.points import Cell, plain
from kernelwatch.site import blocks, links
from kernelwatch.site.blocks import (
    Axis,
    Block,
    Dot,
    Entry,
    Line,
    Page,
    ScatterChart,
    Section,
    TableBlock,
    Text,
)
from kernelwatch.site.histories import Site, Snapshot

_DISTANCE, _MATMUL, _CLONE = "dtypes.Distance", "dtypes.Matmul", "dtypes.Clone"
_TIME, _ERROR = metrics.TIME.method_name, metrics.RELATIVE_ERROR.method_name
_KERNELS = [f"{suite}.{_TIME}" for suite in (_MATMUL, _CLONE, _DISTANCE)]
_DTYPES = ("float64", "float32", "tf32", "float16", "bfloat16")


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
    found = [
        _half_precision(site, snapshot),
        *_time_against_error(snapshot, _MATMUL, "matmul", fixed=1),
        *_time_against_error(snapshot, _DISTANCE, "distance", fixed=2),
        TableBlock("Ceilings", ["limit", "measured", "on paper"], rows),
    ]
    if not rows:
        hint = "Shares of the limit take the ceilings."
        found += blocks.not_measured(hint, "asv run HEAD -b Ceiling")
    found += [_shares(site, snapshot, benchmark, shares) for benchmark in _KERNELS]
    return found


def _half_precision(site: Site, snapshot: Snapshot) -> TableBlock:
    """Of matmul and the distance with p = 2, at every size."""
    rows: list[list[Entry | str]] = []
    dtypes = ("float16", "float32", "float64")
    for suite, at in ((_MATMUL, 1), (_DISTANCE, 2)):
        seconds = snapshot.cells(f"{suite}.{_TIME}")
        halves = (key for key in seconds if key[at] == "float16" and key[1:at] in ((), ("2",)))
        for key in sorted(halves, key=lambda key: (key[at + 1 :], float(key[0]))):
            keys = [(*key[:at], dtype, *key[at + 1 :]) for dtype in dtypes]
            speeds = [_speed(seconds[key], seconds.get(wider)) for wider in keys[1:]]
            errors = (blocks.entry(site, snapshot, f"{suite}.{_ERROR}", one) for one in keys)
            title = f"distance by {key[-1]}" if suite == _DISTANCE else "matmul"
            rows.append([f"{title}, size {key[0]}", *speeds, *errors])
    headers = ["", "against float32", "against float64", *(f"error in {d}" for d in dtypes)]
    return TableBlock("What float16 gains and costs", headers, rows)


def _speed(half: Cell, wider: Cell | None) -> Entry:
    if not wider:
        return Entry("not run", gap=True)
    if gap := next((cell for cell in (half, wider) if not blocks.printed(cell)), None):
        return Entry(gap.reading.outcome.value, gap=True)
    gain = blocks.printed(wider) / blocks.printed(half)
    return Entry(f"{times(gain)} faster" if gain >= 1 else f"{times(1 / gain)} slower")


def _time_against_error(snapshot: Snapshot, suite: str, title: str, fixed: int) -> list[Block]:
    """At the largest of the sizes with the most numbers. The dtype follows `fixed` keys."""
    seconds, errors = snapshot.cells(f"{suite}.{_TIME}"), snapshot.cells(f"{suite}.{_ERROR}")
    counts = Counter(key[:fixed] for key, cell in seconds.items() if cell.value and key in errors)
    if not counts:
        return []
    size = max(counts, key=lambda key: (counts[key], float(key[0])))
    lines, undrawn = defaultdict(list), []
    for key, cell in seconds.items():
        if key[:fixed] != size:
            continue
        error = errors[key].reading.value if key in errors else None
        if cell.value and error:
            link = blocks.link(snapshot, f"{suite}.{_TIME}", key)
            lines[key[fixed]].append(Dot(error, cell.value, " ".join(key[fixed + 1 :]), link))
        else:
            if not cell.value:
                why = cell.reading.outcome.value
            elif error is None:
                why = "its error was not measured"
            else:
                why = "it is exact"
            undrawn.append(f"{' by '.join(key[fixed:])} ({why})")
    chart = ScatterChart(
        f"Time against error: {title}, size {', p = '.join(size)}",
        Axis("relative error"),
        Axis("time", "seconds"),
        [Line(name, lines[name], at) for at, name in enumerate(_DTYPES) if name in lines],
    )
    found: list[Block] = []
    if lines:
        found.append(chart)
    if undrawn:
        found.append(Text(f"Not in the chart of {title}: {listed(undrawn)}."))
    return found


def _shares(
    site: Site, snapshot: Snapshot, benchmark: str, every: list[derived.Share]
) -> TableBlock:
    shares = {plain(one.params): one.share for one in every if one.benchmark == benchmark}
    grid: dict[str, dict[str, Entry]] = defaultdict(dict)
    for key in snapshot.cells(benchmark):
        found = blocks.entry(site, snapshot, benchmark, key)
        share = shares.get((snapshot.device, *key))
        if share is not None:
            text = f"{share:.0%}" if share >= 0.01 else "<1%"
            found = Entry(found.text, found.link, text, min(share, 1))
        (dtype,) = set(key) & set(_DTYPES)
        grid[" ".join(part for part in key if part != dtype)][dtype] = found
    present = {dtype for row in grid.values() for dtype in row}
    columns = [dtype for dtype in _DTYPES if dtype in present]
    rows: list[list[Entry | str]] = []
    for case, row in grid.items():
        rows.append([case, *(row.get(dtype, Entry("not run", gap=True)) for dtype in columns)])
    others = site.definitions[benchmark].param_names[1:] if grid else []
    return TableBlock(
        f"{benchmark.split('.')[1]}: time, and share of the limit",
        [", ".join(name for name in others if name not in ("dtype", "arithmetic")), *columns],
        rows,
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
            slow = on_cpu[key].value if key in on_cpu else None
            if cell.value and slow:
                rows.append(
                    [
                        " ".join([benchmark.split(".")[1].lower(), *key]),
                        *(blocks.entry(site, one, benchmark, key) for one in (cpu, gpu)),
                        times(slow / cell.value),
                        _over_numpy(cpu, benchmark, key, cell.value),
                    ]
                )
    note = f"{links.snapshot(gpu)}, against {links.snapshot(cpu)}. Transfers are not counted."
    table = TableBlock("", ["case", "CPU", "GPU", "the GPU's gain", "over NumPy"], rows)
    return [Section("GPU against CPU", [Text(note), table])]


def _over_numpy(cpu: Snapshot, benchmark: str, key: tuple[str, ...], seconds: float) -> str:
    cell = cpu.cells(benchmark).get((*key[:-1], "numpy"))
    return times(cell.value / seconds) if cell and cell.value else ""
