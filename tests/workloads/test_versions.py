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
    assert [pattern for pattern in patterns if not fingerprints._of_files([pattern])] == []
