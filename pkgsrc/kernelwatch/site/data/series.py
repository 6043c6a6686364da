"""The histories, and one metric of one case along one of them. static/series.js reads both."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.measure import libraries
from kernelwatch.reporting import names
from kernelwatch.reporting.sentences import behaviours, changes
from kernelwatch.reporting.text import point_noun
from kernelwatch.results import axes, provenance_diff
from kernelwatch.results.points import Cell, Params, case_name, suite_of
from kernelwatch.site import exports
from kernelwatch.site.data.scripts import Json, shard_for, without_empty
from kernelwatch.site.histories import MachineHistory, Site

_SHARDS = 64


def site_data(site: Site) -> Json:
    """What every page with a chart needs."""
    return {
        "project": site.project,
        "findingDevices": sorted({device for one in site.findings for device in one.devices}),
        "histories": [_history(site, history) for history in site.histories],
        "benchmarks": {
            name: _metric(name, definition.unit) for name, definition in site.definitions.items()
        },
    }


def _metric(benchmark: str, unit: str) -> Json:
    return {
        "label": names.metric(benchmark),
        "unit": unit,
        "isBehaviour": behaviours.applies_to(unit),
    }


def _history(site: Site, history: MachineHistory) -> Json:
    notes = []
    for point in history.points.values():
        subject = site.subjects.get(point.id)
        notes.append(subject or exports.day_of(point.date))
    processors = {
        "cpu": names.cpu(history.hardware),
        "cuda": names.processor("cuda", history.hardware),
    }
    if history.label == history.machine:  # its owner has named it
        processors = dict.fromkeys(processors, history.label)
    return {
        "machine": history.machine,
        "axis": history.axis,
        "label": history.label,
        "title": history.title,
        "subject": history.subject,
        "noun": point_noun(history.axis),
        "names": list(history.points),
        "ticks": [names.version(name) for name in history.points],
        "notes": notes,
        "devices": _devices(site, history),
        "processors": {**processors, "": history.label},
        "versions": _versions(history) if history.axis != axes.MAIN else [],
    }


def _devices(site: Site, history: MachineHistory) -> list[str]:
    """A user's benchmark names no device, and may use any that its machine has."""
    devices = {changes.case_words(one).device for one in site.series_in(history)}
    if "" in devices:
        has_gpu = history.hardware.get("gpu", "none") != "none"
        devices |= {"cpu", "cuda"} if has_gpu else {"cpu"}
    return sorted(devices - {""})


def _versions(history: MachineHistory) -> list[dict[str, str]]:
    """For each point, the release of each library that its cases imported."""
    found = []
    for point in history.points.values():
        origins = {tuple(cell.reading.provenance.items()) for _, _, cell in point.cells()}
        software = [provenance_diff.software(dict(origin)) for origin in origins]
        versions = provenance_diff.in_brief(software)
        known = versions.keys() & libraries.LIBRARIES.keys()
        found.append({libraries.label(module): versions[module] for module in sorted(known)})
    return found


# Where a series is.


def case_of(benchmark: str, params: Params) -> str:
    """The name of a case, whose metrics share a page."""
    return case_name(suite_of(benchmark), params)


def shard_of(benchmark: str, params: Params) -> int:
    return shard_for(case_of(benchmark, params), _SHARDS)


def address(site: Site, history: MachineHistory, benchmark: str, params: Params) -> Json:
    """By this, a script finds a series and links to it."""
    return {
        "shard": shard_of(benchmark, params),
        "case": case_of(benchmark, params),
        "benchmark": benchmark,
        "history": site.histories.index(history),
    }


def address_of(site: Site, series: Series) -> Json:
    return address(site, site.history_of(series), series.benchmark, series.params)


# Its numbers.


def columns(rows: Sequence[Json]) -> Json:
    """A list for each key, with an entry for each row. One that never varies is a single value."""
    found = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        column = [row.get(key) for row in rows]
        found[key] = column[0] if len(set(column)) == 1 else column
    return found


def plotted(cell: Cell) -> Json:
    """What even the smallest chart needs of a cell."""
    if cell.value is None:
        return {"failure": cell.reading.outcome.value}
    if cell.reading.value != cell.value:
        return {"floor": rounded(cell.value)}
    return {"value": rounded(cell.value)}


def rounded(value: float) -> float:
    """To the three digits that a page shows."""
    short = float(f"{value:.3g}")
    return int(short) if short.is_integer() else short


def step_marks(site: Site, history: MachineHistory, steps: Iterable[Step]) -> list[Json]:
    marks = []
    for step in steps:
        finding = site.finding_by_step.get(step)
        mark = {
            "from": history.positions[step.before.name],
            "at": history.positions[step.after.name],
            "figure": short_figure(step),
            "sentence": step.judged.reason if behaviours.applies_to(step.series.unit) else None,
            "tone": tone_of(step),
            "finding": finding.id if finding else None,
        }
        marks.append(without_empty(mark))
    return marks


def short_figure(step: Step) -> str:
    """A change of behaviour would take a whole sentence."""
    if behaviours.applies_to(step.series.unit):
        return changes.kind_of(step).value
    return changes.figure(step.judged, step.series.unit)


def tone_of(step: Step) -> str:
    return "worse" if changes.kind_of(step).is_worse else "better"
