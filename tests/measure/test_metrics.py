"""A metric is declared once, and code asks its record what it is."""

import ast
import functools
import re

import pytest
from support.projects import ROOT

from kernelwatch import Reading, Suite, metric
from kernelwatch.measure import metrics

PACKAGE = ROOT / "pkgsrc/kernelwatch"
EVERY_FILE = [*ROOT.glob("benchmarks/*.py"), *PACKAGE.glob("**/*.py")]
# Each page, and each row of a script's check, is by its nature about particular metrics.
REPORTS = [
    *PACKAGE.glob("site/pages/*.py"),
    PACKAGE / "site/tables.py",
    PACKAGE / "analysis/commands/findings.py",
]
# The code that takes the numbers, and that which names them and writes their scripts.
FILES = [
    *ROOT.glob("benchmarks/*.py"),
    *PACKAGE.glob("measure/**/*.py"),
    *(path for path in PACKAGE.glob("workloads/**/*.py") if path.parent.name != "advice"),
    *PACKAGE.glob("reporting/reproducers/*.py"),
    PACKAGE / "reporting/names.py",
]
DECLARED = {name: one for name, one in vars(metrics).items() if isinstance(one, metrics.Metric)}
ENDINGS = {f"_{one.name.rpartition('_')[2]}" for one in DECLARED.values()}


@functools.cache
def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_text())))


@functools.cache
def words_in(path):
    """Its strings, and the constants that it takes from other modules."""
    words = set()
    for node in nodes_in(path):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.add(node.value)
        elif isinstance(node, ast.Attribute) and node.attr.isupper():
            words.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            words.update(alias.name for alias in node.names)
    return words


@pytest.mark.parametrize("constant", DECLARED)
def test_the_measuring_code_spells_a_metric_in_three_files_at_most(constant):
    declared = DECLARED[constant]
    spellings = {constant, declared.name, declared.method_name}
    naming = [str(path.relative_to(ROOT)) for path in FILES if spellings & words_in(path)]
    assert "pkgsrc/kernelwatch/measure/metrics.py" in naming
    assert len(naming) <= 3, naming


@functools.cache
def metrics_in(path):
    """By their constants or their methods' names. Elsewhere a bare "time" is just a word."""
    found = set()
    for node in nodes_in(path):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "metrics":
            found.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module == metrics.__name__:
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and "track_" in str(node.value):
            methods = re.findall(r"track_\w+(?=\$?$)", str(node.value))
            found.update(name for name, one in DECLARED.items() if one.method_name in methods)
    return found


@pytest.mark.parametrize("constant", DECLARED)
def test_two_files_at_most_use_a_metric_beside_the_one_that_declares_it(constant):
    using = [path for path in EVERY_FILE if path not in REPORTS and constant in metrics_in(path)]
    assert "HELD_MEMORY" in metrics_in(PACKAGE / "measure/meters.py")
    assert len(using) <= 2, using


def test_no_code_holds_the_ending_of_a_metrics_name():
    """`name.endswith("_time")` and its like would need one as a string."""
    found = []
    for path in EVERY_FILE:
        for node in nodes_in(path):
            if isinstance(node, ast.Constant) and node.value in ENDINGS:
                found.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert {"_time", "_memory", "_error"} <= ENDINGS
    assert found == []


def test_no_code_template_or_script_asks_whether_a_name_ends_as_a_metrics_does():
    words = "|".join(ending.lstrip("_") for ending in ENDINGS)
    asking = re.compile(rf"(endswith|removesuffix)\([^)]*({words})['\"`]|_({words})\$", re.I)
    assert asking.search('name.endswith("backward_memory")') and asking.search("/_time$/.test(a)")
    paths = [*EVERY_FILE, *PACKAGE.glob("**/*.html"), *PACKAGE.glob("**/*.js")]
    found = []
    for path in paths:
        text = re.sub(r"\.track_\w+", "", path.read_text())  # a whole name, and not its ending
        found += [f"{path.relative_to(ROOT)}: {match[0]}" for match in asking.finditer(text)]
    assert found == []


class PlainCase:
    metrics = ("time", "lines")
    preset = "quick"

    def __init__(self, size):
        self.size = size

    def measure(self):
        yield "time", Reading(2.0)
        yield "lines", Reading(self.size)


def test_a_suite_gets_its_methods_from_the_records_beside_its_own():
    class Mine(Suite):
        version, param_names, params = "1", ["size"], [[7]]
        make_case = PlainCase
        tracks = ("time",)
        track_lines = metric("lines", "lines")

    suite = Mine()
    suite.setup(7)
    assert (suite.track_time(7), suite.track_time.unit) == (2.0, "seconds")
    assert (suite.track_lines(7), suite.track_lines.unit) == (7, "lines")


def test_a_suite_cannot_track_a_metric_that_has_no_record():
    with pytest.raises(TypeError, match=r'Write track_lines = metric\("lines", UNIT\)'):

        class Mine(Suite):
            tracks = ("lines",)
