"""What each floating-point type gains in time and costs in accuracy, on a CPU and on a GPU."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted, listed, percent, rate, times
from kernelwatch.results.points import Cell, plain
from kernelwatch.site import contests, figures, terms
from kernelwatch.site.blocks import (
    Axis,
    BarChart,
    Block,
    Columns,
    Dot,
    Entry,
    Fold,
    Line,
    Page,
    ScatterChart,
    Section,
    TableBlock,
    Text,
)
from kernelwatch.site.contests import Input, Speed, printed
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.workloads.source_files import source_file

_DTYPES = ("float64", "float32", "tf32", "float16", "bfloat16")
_DTYPE_PARAMETERS = ("dtype", "arithmetic")
_WRONG = (Outcome.WRONG, Outcome.OVERFLOW)
_TERMS = (
    (
        "Accurate to",
        "How many significant digits agree with float64's, on the same rounded inputs.",
    ),
    ("tf32", "A mode of NVIDIA's GPUs that multiplies float32 tensors with fewer digits."),
    terms.TUNEDOPS,
)


@dataclasses.dataclass(frozen=True)
class _Kernel:
    suite: str
    name: str
    in_a_sentence: str
    dtype_at: int  # among the parameters after the device

    @property
    def time(self) -> str:
        return f"{self.suite}.{metrics.TIME.method_name}"

    @property
    def error(self) -> str:
        return f"{self.suite}.{metrics.RELATIVE_ERROR.method_name}"

    def in_dtype(self, key: Input, dtype: str) -> Input:
        return (*key[: self.dtype_at], dtype, *key[self.dtype_at + 1 :])


_MATMUL = _Kernel("dtypes.Matmul", "product", "a product", 1)
_DISTANCE = _Kernel("dtypes.Distance", "distance", "the distance between two vectors", 2)
_CLONE = _Kernel("dtypes.Clone", "clone", "a clone", 1)
_TRANSFER = _Kernel("dtypes.Transfer", "transfer", "a transfer", 1)
_KERNELS = (_MATMUL, _DISTANCE, _CLONE, _TRANSFER)


def build(site: Site) -> Page:
    snapshots = site.snapshots("dtypes.")
    leading = figures.one_for_each_device(snapshots)
    sections: list[Section | None] = [
        figures.nothing_measured("No result yet", "asv run HEAD -b dtypes")
    ]
    if snapshots:
        sections = [
            _half_precision(site, leading),
            _wrong_results(site, leading),
            _distances(site, leading),
            _gpu_against_cpu(site, leading),
            _hardware_limits(snapshots),
            _every_result(site, snapshots),
        ]
    subject = "what float16 and the other floating-point types gain in speed and cost in accuracy"
    return Page("Precision", subject, [one for one in sections if one], _TERMS)


def _case(site: Site, kernel: _Kernel, key: Input) -> str:
    """Without its dtype."""
    return f"{kernel.name} of {figures.inputs(site, kernel.time, key, _DTYPE_PARAMETERS)}"


def _error(snapshot: Snapshot, kernel: _Kernel, key: Input) -> float | None:
    cell = snapshot.cells(kernel.error).get(key)
    return cell.reading.value if cell else None


def _accuracy(snapshot: Snapshot, kernel: _Kernel, key: Input) -> str:
    error = _error(snapshot, kernel, key)
    if error is None:
        return ""
    if error == 0:
        return "exact"
    if key[kernel.dtype_at] == "float64":  # which the others are checked against
        return ""
    return f"accurate to {counted(max(0, math.floor(-math.log10(error))), 'digit')}"


def _best_covered(snapshot: Snapshot, kernel: _Kernel) -> Input | None:
    """The parameters before the dtype: the largest of the sizes at which most was tried."""
    cells = snapshot.cells(kernel.time)
    counts = Counter(key[: kernel.dtype_at] for key in cells)
    timed = [key[: kernel.dtype_at] for key, cell in cells.items() if cell.value]
    return max(timed, key=lambda size: (counts[size], float(size[0])), default=None)


def _bars(site: Site, snapshot: Snapshot, kernel: _Kernel, size: Input) -> BarChart:
    """Each dtype, by each method if there are several. float16 stands out."""
    bars = []
    for key in snapshot.cells(kernel.time):
        if key[: kernel.dtype_at] == size:
            dtype, *method = key[kernel.dtype_at :]
            name = ", ".join([dtype, *(names.parameter(kernel.suite, "method", m) for m in method)])
            note = _accuracy(snapshot, kernel, key)
            bar = figures.bar(site, snapshot, kernel.time, key, name, note)
            bars.append(dataclasses.replace(bar, best=dtype == "float16" and bar.value is not None))
    caption = f"Time on {names.device(snapshot.device)}: {_case(site, kernel, size)}"
    return BarChart(caption, "seconds", bars, figures.place(snapshot))


# float16 against float32.


def _speed(snapshot: Snapshot, kernel: _Kernel, key: Input, dtype: str, wider: str) -> Speed | None:
    cells = snapshot.cells(kernel.time)
    own, reference = (cells.get(kernel.in_dtype(key, one)) for one in (dtype, wider))
    return contests.speed_against(own, reference)


def _half_precision(site: Site, leading: list[Snapshot]) -> Section | None:
    """Of the matrix product, with the GPU first."""
    sizes = {one: size for one in reversed(leading) if (size := _best_covered(one, _MATMUL))}
    speeds = {one: _speed(one, _MATMUL, size, "float16", "float32") for one, size in sizes.items()}
    known = {one: speed for one, speed in speeds.items() if speed}
    if not known:
        return _one_matmul(site, sizes)
    first, *others = known
    places = {
        one: f"on {names.device(one.device)} ({figures.inputs(site, _MATMUL.time, sizes[one])})"
        for one in known
    }
    finding = f"float16 multiplies {known[first].words} than float32 {places[first]}"
    for other in others:
        finding += f", and {known[other].words} {places[other]}"
    half, single = (_accuracy(first, _MATMUL, (*sizes[first], d)) for d in ("float16", "float32"))
    lead = []
    if half and single:
        lead.append(f"float16's result is {half}, and float32's is {single}.")
    for snapshot in known:
        other_half = _speed(snapshot, _MATMUL, sizes[snapshot], "bfloat16", "float32")
        if other_half and known[snapshot].gain < 1:
            where = names.device(snapshot.device)
            lead.append(f"bfloat16 is {other_half.words} than float32 on {where}.")
    charts = [_bars(site, snapshot, _MATMUL, size) for snapshot, size in sizes.items()]
    return Section("float16", "float16", finding, " ".join(lead), [Columns(charts)])


def _one_matmul(site: Site, sizes: dict[Snapshot, Input]) -> Section | None:
    """While float16 and float32 do not both have a time."""
    if not sizes:
        return None
    charts = [_bars(site, snapshot, _MATMUL, size) for snapshot, size in sizes.items()]
    fastest, device = charts[0].best_first[0], next(iter(sizes)).device
    finding = f"A matrix product in {fastest.name} takes {fastest.text} on {names.device(device)}"
    lead = "float16 cannot be compared with float32 here, as they do not both have a time."
    return Section("float16", "float16", finding, lead, [Columns(charts)])


# Wrong results.


def _faults(snapshot: Snapshot, kernel: _Kernel) -> dict[Input, Cell]:
    cells = snapshot.cells(kernel.time).items()
    return {key: cell for key, cell in cells if cell.reading.outcome in _WRONG}


def _what_is_wrong(site: Site, leading: list[Snapshot]) -> list[str]:
    """A sentence, without its full stop, for each device and kernel that has a fault."""
    return [
        _fault_sentence(site, snapshot, kernel)
        for snapshot in leading
        for kernel in _KERNELS
        if _faults(snapshot, kernel)
    ]


def _fault_sentence(site: Site, snapshot: Snapshot, kernel: _Kernel) -> str:
    sizes: dict[str, None] = {}
    dtypes: dict[str, dict[str, None]] = defaultdict(dict)  # by library
    for key in _faults(snapshot, kernel):
        library = names.library(kernel.time, snapshot.params(kernel.time, key))
        dtypes[library][key[kernel.dtype_at]] = None
        sizes[figures.inputs(site, kernel.time, key[:1])] = None
    whose = ", and ".join(f"{name}'s in {listed(list(found))}" for name, found in dtypes.items())
    return (
        f"On {names.device(snapshot.device)}, {kernel.in_a_sentence} of {listed(list(sizes))}"
        f" can come out wrong: {whose}"
    )


def _wrong_results(site: Site, leading: list[Snapshot]) -> Section | None:
    sentences = _what_is_wrong(site, leading)
    if not sentences:
        return None
    blocks: list[Block] = []
    for snapshot in leading:
        rows: list[list[Entry | str]] = []
        for kernel in _KERNELS:
            for key, cell in _faults(snapshot, kernel).items():
                title = _case(site, kernel, key)
                rows.append([title, key[kernel.dtype_at], figures.gap_entry(cell)])
        headers = ["", "dtype", "what happened"]
        blocks.append(TableBlock("", headers, rows, detail=figures.place(snapshot)))
    blocks.append(_allowed_errors())
    lead = [
        *(f"{sentence}." for sentence in sentences[1:]),
        "Every result is checked against float64. One that is further off than its dtype's limit"
        " gets no time in the comparisons below.",
    ]
    return Section("wrong", "Wrong results", sentences[0], " ".join(lead), blocks)


def _allowed_errors() -> TableBlock:
    """They are read from the workloads' source, since importing those takes torch."""
    rows: list[list[Entry | str]] = []
    for kernel, module in ((_DISTANCE, "distance"), (_MATMUL, "matmul")):
        source = source_file(f"kernelwatch.workloads.dtypes.{module}")
        limits = source.declarations["LIMITS"].value()
        cells = [_as_limit(limits[dtype]) if dtype in limits else "" for dtype in _DTYPES]
        rows.append([figures.suite_title(kernel.suite), *cells])
    return TableBlock("The limits: how far off a result may be", ["", *_DTYPES], rows)


def _as_limit(share: float) -> str:
    return percent(share) if share >= 1e-5 else f"1 part in {1 / share:,.0f}"


# Distances.


def _distances(site: Site, leading: list[Snapshot]) -> Section | None:
    sizes = {one: size for one in leading if (size := _best_covered(one, _DISTANCE))}
    if not sizes:
        return None
    bars = [_bars(site, snapshot, _DISTANCE, size) for snapshot, size in sizes.items()]
    lead = (
        "A distance, the norm of a − b, does little arithmetic for each number that it reads, so"
        " a smaller dtype gains by having fewer bytes. float16 is highlighted."
    )
    trade_offs = [block for one in leading for block in _time_against_error(site, one)]
    blocks: list[Block] = [Columns(bars), Fold("Time against error", trade_offs)]
    finding = _gain_on_a_distance(sizes) or "The distance between two vectors"
    return Section("distance", "Distances", finding, lead, blocks)


def _gain_on_a_distance(sizes: dict[Snapshot, Input]) -> str | None:
    """Of the first method whose two times have a verdict, on the GPU if there is one."""
    for snapshot, size in reversed(sizes.items()):
        for key in snapshot.cells(_DISTANCE.time):
            speed = _speed(snapshot, _DISTANCE, key, "float16", "float32")
            if speed and speed.is_judged and key[: _DISTANCE.dtype_at] == size:
                method = names.parameter(_DISTANCE.suite, "method", key[-1])
                where = names.device(snapshot.device)
                return f"{method} is {speed.words} in float16 than in float32 on {where}"
    return None


def _time_against_error(site: Site, snapshot: Snapshot) -> list[Block]:
    blocks: list[Block] = []
    for kernel in (_MATMUL, _DISTANCE):
        size = _best_covered(snapshot, kernel)
        if not size:
            continue
        dots, undrawn = defaultdict(list), []
        for key, cell in snapshot.cells(kernel.time).items():
            if key[: kernel.dtype_at] != size:
                continue
            name, error = ", ".join(key[kernel.dtype_at :]), _error(snapshot, kernel, key)
            if cell.value and error:
                link = figures.history_link(snapshot, kernel.time, key)
                dots[key[kernel.dtype_at]].append(Dot(error, cell.value, name, link))
            else:
                undrawn.append(f"{name} ({_why_undrawn(cell, error)})")
        lines = [Line(name, dots[name], at) for at, name in enumerate(_DTYPES) if name in dots]
        caption = f"On {names.device(snapshot.device)}, {_case(site, kernel, size)}"
        if lines:
            x, y = Axis("relative error"), Axis("time", "seconds")
            blocks.append(ScatterChart(caption, x, y, lines, detail=figures.place(snapshot)))
        if undrawn:
            blocks.append(Text(f"Not drawn for the {kernel.name}: {'; '.join(undrawn)}."))
    return blocks


def _why_undrawn(cell: Cell, error: float | None) -> str:
    if not cell.value:
        return cell.reading.outcome.value
    return "its error was not measured" if error is None else "it is exact"


# The GPU against the CPU.


def _gpu_against_cpu(site: Site, leading: list[Snapshot]) -> Section | None:
    """Whatever both have tried, whether or not it gave a number."""
    if len(leading) < 2:
        return None
    cpu, gpu = leading
    rows: list[list[Entry | str]] = []
    gains = []
    for kernel in _KERNELS:
        on_cpu, on_gpu = cpu.cells(kernel.time), gpu.cells(kernel.time)
        for key in (key for key in on_gpu if key in on_cpu):
            gain = _gain(on_cpu[key], on_gpu[key])
            over_numpy = _gain(on_cpu.get((*key[:-1], "numpy")), on_gpu[key])
            if gain:
                gains.append(gain)
            entries = [figures.entry(site, one, kernel.time, key) for one in leading]
            ratios = [times(ratio) if ratio else "" for ratio in (gain, over_numpy)]
            rows.append([_case(site, kernel, key), key[kernel.dtype_at], *entries, *ratios])
    if not rows:
        return None
    finding = "Nothing has a time on both the GPU and the CPU"
    if gains:
        least, most = times(min(gains)), times(max(gains))
        extent = least if least == most else f"{least} to {most}"
        finding = f"On the same work, the GPU is {extent} as fast as the CPU"
    lead = ["Copying the data to the GPU is not counted."]
    if len(gains) < len(rows):
        lead.append(
            f"{len(rows) - len(gains)} of these {len(rows)} have no ratio, since a device's result"
            " was wrong or missing."
        )
        lead += [f"{sentence}." for sentence in _what_is_wrong(site, leading)]
    lead.append("Sizes that only one of them ran are under “Every result”.")
    headers = ["", "dtype", "CPU", "GPU", "the GPU's gain", "over NumPy on the CPU"]
    detail = f"GPU: {figures.place(gpu)}. CPU: {figures.place(cpu)}"
    table = TableBlock("", headers, rows, detail=detail)
    return Section("gpu-against-cpu", "GPU against CPU", finding, " ".join(lead), [table])


def _gain(on_cpu: Cell | None, on_gpu: Cell) -> float | None:
    if not on_cpu or not printed(on_cpu) or not printed(on_gpu):
        return None
    return printed(on_cpu) / printed(on_gpu)


# The hardware's limits, and all the numbers.


def _hardware_limits(snapshots: list[Snapshot]) -> Section:
    folds: list[Block] = []
    for snapshot in snapshots:
        rows = [
            [
                figures.limit_name(one.limit),
                *(rate(r, one.limit) for r in (one.measured, one.paper)),
            ]
            for one in derived.ceilings(snapshot.point)
            if one.device == snapshot.device
        ]
        if rows:
            table = TableBlock("", ["", "measured", "by the maker's data sheet"], rows)
            folds.append(Fold(figures.place(snapshot), [table]))
    if not folds:
        folds.append(Text("They have not been measured. To do so, run:", "asv run HEAD -b Ceiling"))
    lead = "The highest rates that each device reached through torch, in moving and in multiplying."
    return Section("limits", "Hardware limits", "What the hardware can do at best", lead, folds)


def _every_result(site: Site, snapshots: list[Snapshot]) -> Section:
    folds = [Fold(figures.place(one), [_results(site, one)]) for one in snapshots]
    lead = (
        "Under each time are its accuracy, and its share of the speed that the hardware's"
        " limits allow. Data that fits in a cache can pass 100%."
    )
    return Section("all", "Every result", "Every result, on every machine", lead, folds)


def _results(site: Site, snapshot: Snapshot) -> TableBlock:
    shares = {
        (one.benchmark, plain(one.params)): one.share for one in derived.shares(snapshot.point)
    }
    tried = [(kernel, key) for kernel in _KERNELS for key in snapshot.cells(kernel.time)]
    dtypes = [one for one in _DTYPES if any(key[k.dtype_at] == one for k, key in tried)]
    rows: list[list[Entry | str]] = []
    for kernel, case in dict.fromkeys((k, k.in_dtype(key, "float16")) for k, key in tried):
        row: list[Entry | str] = [_case(site, kernel, case)]
        for dtype in dtypes:
            key = kernel.in_dtype(case, dtype)
            remarks = [_accuracy(snapshot, kernel, key)]
            if share := shares.get((kernel.time, (snapshot.device, *key))):
                remarks.append(f"{percent(share)} of the limit")
            aside = "; ".join(filter(None, remarks))
            row.append(figures.entry(site, snapshot, kernel.time, key, aside))
        speeds = [_speed(snapshot, kernel, case, "float16", one) for one in ("float32", "float64")]
        rows.append([*row, *(speed.words if speed else "" for speed in speeds)])
    return TableBlock("", ["", *dtypes, "float16 against float32", "float16 against float64"], rows)
