"""Whether the commands and the pages of one history list the same steps, with the same figures."""

import itertools
import json
import random
import re
from unittest import mock

import pytest

from kernelwatch.asv_plugin import comparing
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import ratio
from kernelwatch.results import points
from kernelwatch.results.quantities import Quantity
from support import reading
from support.browser import opened
from support.sites import data_of

_MARKS = {"+": "slower", "-": "faster", "!": "broken", "*": "fixed"}
_KINDS = {"step": "slower", "newest": "slower", "fall": "faster"}
_KINDS |= {"failure": "broken", "repair": "fixed"}


def assert_one_answer(root, published, site, browser, compared=None):
    """Return the number of steps. Each is keyed by its machine, its case and its two points.

    `asv compare` is asked about `compared` pairs of each history, and by default about all.
    """
    steps = {
        (step.series.machine, step.series.name, step.before.name, step.after.name): step
        for step in site.steps
    }
    expected = {key: (step.judged.verdict, step.judged.ratio) for key, step in steps.items()}
    assert _in_the_download(published) == expected
    assert _on_case_pages(published) == {key: _figure(step) for key, step in steps.items()}
    _assert_same_on_the_wall(published, site, steps)

    worse = {key: found for key, found in expected.items() if found[0].is_worse}
    assert _in_regressions(root) == worse
    sized = [step for step in steps.values() if step.judged.ratio]  # a changed answer has no size
    standing = [step for step in sized if step.stands and step.judged.verdict == "slower"]
    assert _in_the_explorer(published) == pytest.approx(
        {(s.series.machine, s.series.name, s.after.id): s.judged.ratio for s in standing}
    )
    for history in site.histories:
        own = {key[1:]: step for key, step in steps.items() if history.holds(step.series)}
        spans = {*itertools.pairwise(history.points), *(key[1:] for key in own)}
        drawn = random.Random(0).sample(sorted(spans), len(spans))[:compared]
        _assert_same_in_compare(root, history, own, drawn)
        if history.axis != "main" and spans:
            _assert_same_on_the_upgrade_page(browser, published, history, own)
    return len(steps)


def _on_case_pages(published):
    histories, found = data_of(published, "site")["histories"], {}
    for path in published.glob("data/cases-*.js"):
        for case, own in data_of(published, path.stem)["cases"].items():
            suite, bracket, arguments = case.partition("(")
            for place, by_method in own["histories"].items():
                history = histories[int(place)]
                for method, series in by_method.items():
                    name = f"{suite}.{method}{bracket}{arguments}"
                    for step in series.get("steps", ()):
                        ends = (history["names"][step[end]] for end in ("from", "at"))
                        found[history["machine"], name, *ends] = step["figure"]
    return found


def _in_the_download(published):
    found = {}
    for history in json.loads((published / "data/results.json").read_text())["histories"]:
        names = [point["name"] for point in history["points"]]
        for case in history["cases"]:
            for method, metric in case["metrics"].items():
                name = points.case_name(f"{case['suite']}.{method}", case["params"])
                for step in metric.get("steps", ()):
                    key = (history["machine"], name, names[step["from"]], names[step["at"]])
                    found[key] = (_KINDS[step["kind"]], step["figure"])
    return found


def _in_regressions(root):
    found = {}
    for one in json.loads(reading.kernelwatch(root, "regressions", "--json")):
        name = points.case_name(one["benchmark"], one["params"])
        found[one["machine"], name, one["before"], one["after"]] = (
            _KINDS[one["kind"]],
            one["ratio"],
        )
    return found


def _in_the_explorer(published):
    hashes = json.loads((published / "index.json").read_text())["revision_to_hash"]
    found = {}
    for name, path, *_, jumps in json.loads((published / "regressions.json").read_text())[
        "regressions"
    ]:
        ((_, revision, old, new),) = jumps
        found[re.search("machine-([^/]+)", path)[1], name, hashes[str(revision)]] = new / old
    return found


def _assert_same_in_compare(root, history, steps, spans):
    neighbours = set(itertools.pairwise(history.points))
    # Laying out the thousands of rows that have no mark would take minutes.
    with mock.patch.object(comparing, "_is_listed", lambda row, _: row.judged.verdict.is_change):
        for ends in spans:
            table = reading.asv_compare(root, *ends, machine=history.machine)
            rows = re.findall(r"^\| ([-+!*]) .*\| (\S+) +\| (\S.*?) *\|$", table, re.M)
            marked = {name: (_MARKS[mark], figure) for mark, figure, name in rows}
            listed = {
                name: (
                    step.judged.verdict,
                    ratio(step.judged.ratio) if step.judged.ratio else "n/a",
                )
                for (name, *span), step in steps.items()
                if tuple(span) == ends
            }
            assert marked == listed if ends in neighbours else marked.items() >= listed.items()


def _assert_same_on_the_wall(published, site, steps):
    """Each small chart marks a step, with its figure, and opens the finding that has that step."""
    for group in data_of(published, "wall"):
        for tile in group["tiles"]:
            history, (mark,) = site.histories[tile["where"]["history"]], tile["series"]["steps"]
            ends = tuple(list(history.points)[mark[end]] for end in ("from", "at"))
            (finding,) = (one for one in site.findings if one.id == tile["finding"])
            own = [
                steps[history.machine, step.series.name, *ends]
                for step in finding.steps
                if history.holds(step.series) and (step.before.name, step.after.name) == ends
            ]
            assert mark["figure"] in map(_figure, own)


def _figure(step):
    if Quantity.from_unit(step.series.unit) is Quantity.BEHAVIOUR:
        return changes.kind_of(step).value
    return changes.figure(step.judged, step.series.unit)


def _measurement(step):
    """The upgrade page tells a failure once for all the metrics of its case."""
    series = step.series
    case = points.case_name(points.suite_of(series.benchmark), series.params)
    return case, "" if step.kind in ("failure", "repair") else series.benchmark


_ROWS_OF_UPGRADES = """async ([machine, spans]) => {
    const [site, axes] = await Promise.all([load("site"), load("upgrades")]);
    const found = [];
    for (const [from, to] of spans) {
        for (const device of ["cpu", "cuda"]) {
            const asked = new URLSearchParams({ from, to, machine, device, using: "all" });
            const { rows } = await compare(site, choiceFrom(site, axes, asked, () => []));
            for (const { where, change } of rows) {
                const isFailure = /wrong|error|repaired|supported/.test(change.kind);
                found.push([from, to, where.case, isFailure ? "" : where.benchmark, change.figure]);
            }
        }
    }
    return found;
}"""


def _assert_same_on_the_upgrade_page(browser, published, history, steps):
    neighbours = set(itertools.pairwise(history.points))
    spans = sorted(neighbours | {key[1:] for key in steps})
    with opened(browser, published, "upgrade.html") as page:
        shown = set(map(tuple, page.evaluate(_ROWS_OF_UPGRADES, [history.machine, spans])))
    listed = {(*key[1:], *_measurement(step), _figure(step)) for key, step in steps.items()}
    # Where the metrics of one case fail in different ways, the page has the first.
    missing = {row for row in listed - shown if row[3] or row[:4] not in {r[:4] for r in shown}}
    assert not missing
    unlisted = {row for row in shown - listed if row[:2] in neighbours}
    assert not unlisted, unlisted
