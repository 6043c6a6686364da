import json
import re
import subprocess
import sys
import tomllib
from collections import Counter

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support.projects import BIN, ROOT

import kernelwatch
from kernelwatch.measure import libraries
from kernelwatch.project import releases

PACKAGE = ROOT / "pkgsrc/kernelwatch"
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["numpy"] = None
from kernelwatch import Matrix, Operator, Prepared, StandardSuite, Suite, metric

class Mine(Operator):
    version, sizes = "1", (2, 3)
    def build(self, size): ...

print(Mine.track_time.presets)
"""


def test_the_api_imports_and_declares_a_suite_without_torch():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH]) == b"q" * 8 + b"\n"


def test_the_version_is_the_packages():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    printed = subprocess.check_output([BIN / "kernelwatch", "--version"], text=True)
    assert printed == f"kernelwatch {version}\n"


def test_the_docs_and_the_starter_import_only_what_is_exported():
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *PACKAGE.rglob("*.py.in")]
    found = re.findall(r"from (kernelwatch\S*) import (.*)", "".join(p.read_text() for p in paths))
    assert {module for module, _ in found} == {"kernelwatch"}
    assert {name for _, names in found for name in names.split(", ")} <= set(kernelwatch.__all__)


def test_no_package_but_cli_holds_more_than_20_modules():
    sizes = {p.parent: len(list(p.parent.glob("*.py"))) for p in PACKAGE.rglob("__init__.py")}
    assert [folder for folder, size in sizes.items() if size > 20 and folder.name != "cli"] == []


def test_the_explorer_shows_each_class_with_its_call_and_the_file_that_holds_it():
    definitions = json.loads((ROOT / "results/benchmarks.json").read_text())
    del definitions["version"]
    for name, definition in definitions.items():
        module, suite, _ = name.split(".")
        code = definition["code"]
        assert code.startswith(f"class {suite}(")
        code = code.partition("\n\n# ")[0]  # without its legend
        assert code in (ROOT / f"benchmarks/{module}.py").read_text(), "asv run -b just-discover"
        assert (PACKAGE / re.search(r"in (workloads/\S+\.py)", code)[1]).exists()


@pytest.mark.parametrize("row", releases.load(ROOT).rows, ids=lambda row: row.name)
def test_each_release_pins_versions_that_the_workloads_are_written_for(row):
    allowed = {library.distribution: library.versions for library in libraries.LIBRARIES.values()}
    for pin in map(Requirement, row.requirements + row.extensions):
        for exact in pin.specifier:
            assert exact.version in SpecifierSet(allowed.get(pin.name, ""))


def test_a_class_name_means_one_thing():
    """But for the two public `Graph`s, and the stand-in that a script for a bug report carries."""
    sources = (path.read_text() for path in PACKAGE.parent.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert {name for name, count in names.items() if count > 1} == {"Graph", "NoNumber"}
