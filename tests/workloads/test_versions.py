import json

import pytest
from support import fingerprints

SOURCE = "def scale(values, by=2):\n    total = values * by\n    return total.sum()\n"


@pytest.mark.parametrize("suite", fingerprints.WATCHED)
def test_a_changed_workload_has_a_new_version(suite):
    recorded = json.loads(fingerprints.RECORD.read_text())[suite]
    assert fingerprints.current(suite) == recorded, (
        f"The workload differs from the one recorded. If its numbers now mean something else, raise"
        f" the version of {suite}. Then run: python tests/support/fingerprints.py"
    )


def test_every_suite_is_watched():
    suites = {path.stem for path in (fingerprints.ROOT / "benchmarks").glob("[a-z]*.py")}
    assert suites == set(fingerprints.SOURCES)


@pytest.mark.parametrize("suite", fingerprints.WATCHED)
def test_what_defines_time_memory_and_error_is_watched(suite):
    meters = (
        "accuracy",
        "allocations",
        "compat",
        "devices",
        "gpu",
        "heap",
        "interleaved",
        "meters",
    )
    assert {f"measure/{name}.py" for name in meters} <= fingerprints.current(suite)["files"].keys()


def test_every_form_of_import_is_followed(tmp_path):
    (source := tmp_path / "new.py").write_text(
        "import json, kernelwatch.measure.heap\nfrom kernelwatch.workloads.spmm import case\n"
        "def late():\n    from kernelwatch.measure.record import Reading\n"
    )
    found = {"/".join(path.parts[-2:]) for path in fingerprints.imported_files(source)}
    assert found == {"measure/heap.py", "measure/record.py", "spmm/__init__.py", "spmm/case.py"}


def test_comments_annotations_and_renames_leave_the_digest():
    edited = (
        '"""Doc."""\n# why\ndef grow(xs: list, factor=2) -> int:\n    """More."""\n\n'
        "    product = (xs * factor)\n    return product.sum()\n"
    )
    assert fingerprints.digest(edited) == fingerprints.digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("2", "3"), ("*", "+"), ("sum", "mean"), ("values * by", "by * by")]
)
def test_a_change_of_meaning_moves_the_digest(old, new):
    assert fingerprints.digest(SOURCE.replace(old, new)) != fingerprints.digest(SOURCE)


def test_every_pattern_matches_a_file():
    patterns = {*fingerprints.OPERATORS}.union(*fingerprints.SOURCES.values())
    assert [pattern for pattern in patterns if not fingerprints._digests([pattern])] == []
