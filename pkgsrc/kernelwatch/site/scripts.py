"""The pages' data as scripts of plain JSON, since a page opened from disk may not fetch."""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from typing import Any

from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Series
from kernelwatch.measure import libraries
from kernelwatch.measure.record import Outcome
from kernelwatch.project import compatibility
from kernelwatch.reporting import names, summaries
from kernelwatch.reporting.effects import Effect, effect_of
from kernelwatch.reporting.text import shown, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.results.points import Cell, is_minor
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.exports import Numbering, to_json
from kernelwatch.site.histories import MachineHistory, Site
from kernelwatch.workloads.message_passing import calls

_VERDICT_LETTERS = {
    Verdict.SLOWER: "S",
    Verdict.FASTER: "f",
    Verdict.SAME: "=",
    Verdict.INCONCLUSIVE: "i",
    Verdict.NOT_COMPARABLE: "x",
}
_EFFECT_LETTERS = {
    Effect.WRONG: "W",
    Effect.STOPPED: "B",
    Effect.REPAIRED: "R",
    Effect.SUPPORTED: "N",
}
_UNITS = ("seconds", "bytes", "error", "")  # one for each kind of quantity


def _file(kind: str, name: str) -> str:
    return f"data/{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}.js"


def _loaded(file: str, data: object) -> str:
    """static/common.js asks for it."""
    return f"loaded({to_json(file)},{to_json(data)});"


def case_scripts(site: Site, everything: dict[str, Any]) -> dict[str, str]:
    """A list of the cases, and for each suite the part of `everything` that it needs."""
    listing: dict[tuple[str, Any], dict[str, Any]] = {}
    by_suite: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for history in everything["histories"]:
        cases = defaultdict(list)
        for case in history["cases"]:
            suite, params = case["suite"], case["params"]
            cases[suite].append(case)
            if (suite, params) not in listing:
                method = next(iter(case["metrics"]))
                benchmark = method if method == suite else f"{suite}.{method}"
                listing[suite, params] = {
                    "suite": suite,
                    "params": params,
                    "title": ", ".join(filter(None, site.topic_and_rest(benchmark, params))),
                    "words": names.search_words(benchmark, params),
                    "file": _file("cases", suite),
                }
        for suite, found in cases.items():
            by_suite[suite].append({**history, "cases": found})
    shared = {key: everything[key] for key in ("benchmarks", "origins", "gaps")}
    index = to_json({**shared, "cases": list(listing.values())})
    files = {"data/cases.js": f"const RESULTS = {index};"}
    for suite, found in by_suite.items():
        file = _file("cases", suite)
        files[file] = _loaded(file, found)
    return files


def upgrade_scripts(site: Site) -> dict[str, str]:
    """A list of the histories of releases, and for each a file with every pair's verdicts."""
    files = {}
    listing: list[dict[str, Any]] = []
    for history in site.histories:
        if history.axis == MAIN or len(history.points) < 2:
            continue
        file = _file("upgrades", f"{history.machine} {history.axis}")
        files[file] = _loaded(file, _upgrades(site, history))
        listing.append(
            {
                "machine": history.machine,
                "label": history.label,
                "hardware": names.hardware(history.hardware),
                "axis": history.axis,
                "library": names.point(next(iter(history.points))).rpartition(" ")[0],
                "points": list(history.points),
                "file": file,
            }
        )
    measured = {name for history in listing for name in history["points"]}
    releases = {}
    for axis, rows in site.rows.axes.items():
        releases[axis] = [row.name for row in rows if row.name in measured]
    index = {
        "verdicts": {
            **{letter: verdict for verdict, letter in _VERDICT_LETTERS.items()},
            **{letter: effect.verdict for effect, letter in _EFFECT_LETTERS.items()},
        },
        "effects": {letter: effect.label for effect, letter in _EFFECT_LETTERS.items()},
        "worse": _words(Verdict.BROKEN, Verdict.SLOWER),
        "better": _words(Verdict.FIXED, Verdict.FASTER),
        "histories": listing,
        "releases": releases,
    }
    return {**files, "data/upgrades.js": f"const UPGRADES = {to_json(index)};"}


def _words(*verdicts: Verdict) -> list[str]:
    return list(dict.fromkeys(verdict.word(unit) for verdict in verdicts for unit in _UNITS))


def _upgrades(site: Site, history: MachineHistory) -> dict[str, Any]:
    """Pairs of points are in the order (0, 1), (0, 2), … (1, 2), …"""
    cases, origins, reasons = [], Numbering(), Numbering()
    timings: dict[int, list[Judgement]] = defaultdict(list)
    for one in filter(history.holds, site.series):
        cells = [history.cell(name, one.benchmark, one.params) for name in history.points]
        judged = [site.compare(one, *pair) for pair in itertools.combinations(cells, 2)]
        if one.unit == "seconds" and not is_minor(one.benchmark):
            for at, pair in enumerate(judged):
                timings[at].append(pair)
        ratios = [pair.ratio or 0 for pair in judged if pair.verdict.is_change]
        case: dict[str, Any] = {
            "shown": [cell and shown(cell, one.unit) for cell in cells],
            "outcomes": "".join(map(_outcome_letter, cells)),
            "verdicts": "".join(map(_verdict_letter, judged)),
            # For each verdict that is a change.
            "sizes": " ".join(times(max(r, 1 / r))[:-1] if r else "" for r in ratios),
            "origins": [cell and origins(_versions(cell)) for cell in cells],
        }
        if any(cell and cell.value is None for cell in cells):
            case["reasons"] = [cell and reasons(cell.reading.reason) for cell in cells]
        if growths := {at: j.reason for at, j in enumerate(judged) if j.ratio and j.reason}:
            case["growths"] = growths
        cases.append(_described(site, history, one) | case)
    count = len(history.points) * (len(history.points) - 1) // 2
    return {
        "cases": cases,
        "sensitivity": [summaries.noise_sentence(timings[at]) for at in range(count)],
        "origins": [dict(versions) for versions in origins.values],
        "reasons": list(reasons.values),
        "limits": [_limit(site, name) for name in history.points],
    }


def _verdict_letter(judged: Judgement) -> str:
    effect = effect_of(judged)
    return _EFFECT_LETTERS[effect] if effect else _VERDICT_LETTERS[judged.verdict]


def _outcome_letter(cell: Cell | None) -> str:
    """A wrong result, a number, a failure of another kind, or nothing."""
    if not cell:
        return "-"
    if cell.wrong or cell.reading.outcome is Outcome.WRONG:
        return "w"
    return "f" if cell.value is None else "n"


def _versions(cell: Cell) -> tuple[tuple[str, str], ...]:
    found = provenance_diff.software(cell.reading.provenance)
    return tuple((libraries.label(key), version) for key, version in found.items())


def _limit(site: Site, name: str) -> str:
    """The releases of torch that a library's release runs with, unless that is all the newest."""
    distribution, _, version = name.rpartition("-")
    torches = [row.torch for row in site.rows.axes[RELEASES]]
    usable = [torch for torch in torches if compatibility.runs(distribution, version, torch)]
    if not usable or usable[-1] == torches[-1]:
        return ""
    return f"{names.point(name)} cannot be imported with a torch after {usable[-1]}."


def _backward_pass(site: Site, one: Series) -> dict[str, str]:
    """The operation that checks a call's gradient, where that is a case of its own."""
    name = f"{site.named(one.benchmark, one.params).get('call')}.backward(grad)"
    if name not in calls.CALLS or not one.benchmark.startswith("message_passing."):
        return {}
    device, _, *rest = one.params
    return {"backward": site.topic_and_rest(one.benchmark, (device, repr(name), *rest))[0]}


def _described(site: Site, history: MachineHistory, one: Series) -> dict[str, Any]:
    topic, rest = site.topic_and_rest(one.benchmark, one.params)
    described: dict[str, Any] = {
        "topic": topic,
        "label": ", ".join(filter(None, [names.metric(one.benchmark), rest])),
        "library": names.library(one.benchmark, one.params),
        "link": links.case_link(history, one.benchmark, one.params),
        "words": {verdict: verdict.word(one.unit) for verdict in (Verdict.SLOWER, Verdict.FASTER)},
        **_backward_pass(site, one),
    }
    if is_minor(one.benchmark):
        described["minor"] = True
    if "'cuda'" in one.params[:1]:
        described["gpu"] = True
    return described
