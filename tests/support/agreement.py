"""Whether the commands and the pages of one history list the same steps, with the same figures."""

import itertools
import json
import random
import re
from unittest import mock

import pytest

from kernelwatch.asv_plugin import comparing
from kernelwatch.reporting import step_groups
from kernelwatch.reporting.text import ratio, times
from kernelwatch.results import points
from kernelwatch.site import findings
from kernelwatch.site.links import case_link
from kernelwatch.site.pages import overview
from support import reading
from support.browser import visit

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
    assert _on_case_pages(published) == expected

    worse = {key: found for key, found in expected.items() if found[0].is_worse}
    assert _in_regressions(root) == worse
    standing = [step for step in steps.values() if step.stands and step.judged.verdict == "slower"]
    assert _in_the_explorer(published) == pytest.approx(
        {(s.series.machine, s.series.name, s.after.id): s.judged.ratio for s in standing}
    )
    for history in site.histories:
        own = {key[1:]: step for key, step in steps.items() if history.holds(step.series)}
        spans = {*itertools.pairwise(history.points), *(key[1:] for key in own)}
        drawn = random.Random(0).sample(sorted(spans), len(spans))[:compared]
        _assert_same_in_compare(root, history, own, drawn)
        if history.on_releases:
            _assert_same_on_the_front_page(site, history)
        if history.axis != "main" and spans:
            _assert_same_on_the_upgrade_page(browser, published, site, history, own)
    return len(steps)


def _on_case_pages(published):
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


def _assert_same_on_the_front_page(site, history):
    picture = overview.build(site, history)
    rows = {r.operation: r.squares for r in picture.leading + picture.others} if picture else {}
    for lead in (finding.lead for finding in findings.leading_findings(site, history)):
        square = rows[step_groups.topic_and_rest(lead)[0]][
            list(history.points).index(lead.after.name) - 1
        ]
        sign = {"slower": "▲", "faster": "▼", "broken": "✕", "fixed": "✓"}[lead.judged.verdict]
        assert sign in " ".join([square.text, *square.asides])


def _assert_same_on_the_upgrade_page(browser, published, site, history, steps):
    pairs = list(itertools.combinations(history.points, 2))
    neighbours = set(itertools.pairwise(history.points))
    spans = neighbours | {key[1:] for key in steps}
    with visit(browser, published.as_uri()) as page:
        page.goto(
            f"{published.as_uri()}/upgrade.html#machine={history.machine}&axis={history.axis}"
        )
        page.locator("#coverage").wait_for()
        shown = page.evaluate(
            """([machine, axis, pairs]) => {
                const isIt = one => one.machine === machine && one.axis === axis;
                const { file } = UPGRADES.histories.find(isIt);
                const changes = [...UPGRADES.worse, ...UPGRADES.better];
                return dataOf(file).cases.flatMap(found => pairs.flatMap(pair => {
                    const { effect, figure } = verdictOf(found, pair);
                    const row = [found.link, pair, effect, figure.slice(2)];
                    return changes.includes(effect) ? [row] : [];
                }));
            }""",
            [history.machine, history.axis, [pairs.index(span) for span in spans]],
        )
    listed = {
        (
            case_link(history, step.series.benchmark, step.series.params),
            pairs.index(key[1:]),
            step.judged.verdict.word(step.series.unit),
            times(max(size, 1 / size)) if (size := step.judged.ratio) else "",
        )
        for key, step in steps.items()
    }
    shown = set(map(tuple, shown))
    assert listed <= shown and not {row for row in shown - listed if pairs[row[1]] in neighbours}
