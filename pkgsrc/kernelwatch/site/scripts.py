"""The pages' data as scripts of plain JSON, since a page opened from disk may not fetch."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import Any

from kernelwatch.analysis import regressions, steps, upgrades
from kernelwatch.analysis.series import Series
from kernelwatch.reporting.text import listed, shown
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.site import names
from kernelwatch.site.exports import to_json
from kernelwatch.site.histories import History, Site, is_minor


def _file(kind: str, name: str) -> str:
    return f"data/{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}.js"


def _loaded(file: str, data: object) -> str:
    """static/common.js asks for it."""
    return f"loaded({to_json(file)},{to_json(data)});"


def of_cases(site: Site, everything: dict[str, Any]) -> dict[str, str]:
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
                    "title": ", ".join(filter(None, names.topic_and_rest(site, benchmark, params))),
                    "words": names.search_words(benchmark, params),
                    "file": _file("cases", suite),
                }
        for suite, found in cases.items():
            by_suite[suite].append({**history, "cases": found})
    shared = {key: everything[key] for key in ("benchmarks", "origins", "gaps")}
    return {
        "data/cases.js": f"const RESULTS = {to_json({**shared, 'cases': [*listing.values()]})};",
        **{(file := _file("cases", s)): _loaded(file, found) for s, found in by_suite.items()},
    }


def of_upgrades(site: Site) -> dict[str, str]:
    """A list of the histories of releases, and a file for each, which upgrade.js judges."""
    files = {}
    listing: list[dict[str, Any]] = []
    for history in site.histories:
        if history.axis == MAIN or len(history.points) < 2:
            continue
        file = _file("upgrades", f"{history.machine} {history.axis}")
        chosen = (one for one in site.series if history.holds(one) and not is_minor(one.benchmark))
        files[file] = _loaded(file, [_upgrade_case(site, history, one) for one in chosen])
        listing.append(
            {
                "machine": history.machine,
                "hardware": names.hardware(history.hardware),
                "axis": history.axis,
                "library": names.point(next(iter(history.points))).rpartition(" ")[0],
                "points": list(history.points),
                "file": file,
            }
        )
    measured = {name for history in listing for name in history["points"]}
    index = {
        "effects": list(upgrades.Effect),
        "worse": len(upgrades.WORSE),
        "paired": steps.PAIRED_FACTOR,
        "histories": listing,
        "releases": {
            axis: [row.name for row in rows if row.name in measured]
            for axis, rows in site.rows.axes.items()
        },
    }
    return {**files, "data/upgrades.js": f"const UPGRADES = {to_json(index)};"}


def _upgrade_case(site: Site, history: History, one: Series) -> dict[str, Any]:
    """Each of `points` is null, or has what is shown and what is needed to judge it."""
    topic, rest = names.topic_and_rest(site, one.benchmark, one.params)
    order = {name: at for at, name in enumerate(history.points)}
    found: list[dict[str, Any] | None] = [None] * len(order)
    methods: dict[str, int] = {"": 0}
    for sample in one.samples:
        cell = sample.cell
        point: dict[str, Any] = {"shown": shown(cell, one.unit)}
        if cell.value is not None:
            point["value"] = cell.value
            if (judged := regressions.floored(cell, one.unit)) != cell.value:
                point["judged"] = judged
            if history.is_wrong(one, sample):
                point["wrong"] = True
            if cell.basis:
                point["method"] = methods.setdefault(cell.basis, len(methods))
            if cell.pairing:
                point["band"] = cell.pairing.band
            if helpers := provenance_diff.helpers(cell.reading.provenance):
                point["helpers"] = listed(helpers)
        found[order[sample.name]] = point
    checked = site.between(one, site.verdicts.checked_pairs(one))
    checks = {
        f"{order[it.before.name]} {order[it.after.name]}": [
            it.effect,
            upgrades.figure(it.before.cell, it.after.cell, it.check),
        ]
        for it in checked
    }
    factor = upgrades.unpaired_factor(one, site.noise[one.machine], Thresholds())
    return {
        "topic": topic,
        "label": ", ".join(filter(None, [names.metric(one.benchmark), rest])),
        "library": names.library(one.benchmark, one.params),
        "link": names.case_link(history, one.benchmark, one.params),
        "effects": upgrades.RISE_AND_FALL[Quantity.of(one.unit)],
        "factor": factor,
        "points": found,
        **({"checks": checks} if checks else {}),
        **({"gpu": True} if "'cuda'" in one.params[:1] else {}),
    }
