import re

import pytest
from support.projects import ROOT, releases_toml

from kernelwatch.errors import UserError
from kernelwatch.project import releases

GOOD = releases_toml(["1.13.1", "1.7.1"])


def test_rows_are_ordered_by_version_and_keep_their_ids(tmp_path):
    (tmp_path / "releases.toml").write_text(GOOD, encoding="utf-8-sig")
    old, new = releases.load(tmp_path).rows
    assert (old.name, new.name) == ("torch-1.7.1", "torch-1.13.1")
    assert new.id.startswith("67af7b9b")  # stored results are named after it


@pytest.mark.parametrize(
    ("found", "matches"),
    [
        ("2.13.0", True),
        ("2.13.0+cu130", True),
        ("2.13.1", False),
        ("2.13.0.dev1", False),
        ("", False),
    ],
)
def test_a_label_fits_any_build_of_its_release(found, matches):
    assert releases.load(ROOT).require("torch-2.13.0").is_version(found) is matches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace('"1.13.1"', "1.13"), "release 1: torch = 1.13 has the wrong type"),
        (GOOD.replace('"1.13.1"', '"new"'), "release 1: Invalid version"),
        (GOOD.replace("1.13.1", "1.7.1"), "torch-1.7.1 has more than one row"),
        (GOOD.replace("torch-1.7.1", "torch-3"), "pinned is 'torch-3'"),
        (GOOD.replace("date = 2020-01-02", ""), "release 2 lacks date"),
        (GOOD + "pakages = []", "unknown key 'pakages'"),
        (GOOD + 'packages = ["--index-url=x"]', "release 2: packages: Expected"),
        (GOOD + 'extensions = ["torch-sparse"]', "as name==version"),
        ("format = 2\n" + GOOD, "needs a newer kernelwatch"),
        ("[[release", "releases.toml"),
    ],
)
def test_a_bad_file_names_its_fault(text, message, tmp_path):
    (tmp_path / "releases.toml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        releases.load(tmp_path)
