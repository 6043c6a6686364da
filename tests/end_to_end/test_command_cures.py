"""Comparing any sides of a command, and finding what is to blame between two environments."""

import pytest
from support.commands import PROLOGUE, add_environment, add_package, check

LOOP = "\nfor _ in range(25): step({})\n"


@pytest.fixture
def sites(tmp_path):
    return [add_environment(tmp_path / name) for name in ("old", "new")]


def files_of(sites):
    return {path: path.lstat().st_mtime_ns for site in sites for path in site.rglob("*")}


def test_varied_values_are_ranked_and_their_results_are_no_failure(tmp_path):
    script = "x *= float(sys.argv[1])\nassert sys.argv[1] != '0'" + LOOP.format(
        "float(sys.argv[1])"
    )
    (tmp_path / "train.py").write_text(PROLOGUE + script)
    answer = check(tmp_path, "--vary", "nap=0.04,0.01,0,0.02", "--json", "--", "train.py", "{nap}")
    sides = answer.report["sides"]
    assert [side["label"] for side in sides] == ["nap=0.01", "nap=0.02", "nap=0.04", "nap=0"]
    assert sides[3]["is_broken"] and sides[0]["has_other_results"] and not sides[1]["is_first"]
    assert all(one["ignored"] for each in answer.report["checks"] for one in each["results"])


def test_runs_of_other_lengths_are_compared_whole(tmp_path):
    script = (
        "size = int(os.environ['SIZE'])\nfor _ in range(120 // size): step(0.004 * size + 0.01)"
    )
    (tmp_path / "train.py").write_text(PROLOGUE + script)
    command = ["env", "SIZE={size}", "python", "train.py"]
    answer = check(tmp_path, "--vary", "size=1,10", "--to-end", "--", *command)
    assert answer.status == 0 and "faster the script" in answer.text
    assert "Fastest first: size=10 (1.00×), size=1 (" in answer.text


def test_a_package_that_only_another_imports_is_found_and_nothing_is_changed(tmp_path, sites):
    for version, site in enumerate(sites, 1):
        add_package(site, "helper", f"{version}.0", f"SECONDS = {0.01 * version**2}")
        add_package(site, "loader", "1.0", "from helper import SECONDS")
        for name in ("bystander", "witness"):
            add_package(site, name, f"{version}.0")
    script = "import bystander, loader, witness" + LOOP.format("loader.SECONDS")
    (tmp_path / "train.py").write_text(PROLOGUE + script)
    before = files_of(sites)
    answer = check(tmp_path, "old", "new", "--bisect", "--", "train.py")
    assert (
        answer.status == 1 and "helper 1.0 → 2.0" in answer.text and "loader 1" not in answer.text
    )
    assert "Cure: with helper==1.0, new is as fast as old (a step: " in answer.text
    assert files_of(sites) == before


@pytest.mark.parametrize(
    ("cause", "effect", "cure"),
    [
        (
            "import os; os.environ['TORCH_SCALE'] = '2'",
            "x *= int(os.environ.get('TORCH_SCALE', 1))",
            "with TORCH_SCALE unset, new gives the same results as old",
        ),
        (
            "import torch; torch.use_deterministic_algorithms(True)",
            "assert not torch.are_deterministic_algorithms_enabled()",
            "with torch.use_deterministic_algorithms(False), new works again",
        ),
    ],
    ids=["variable", "switch"],
)
def test_a_setting_is_found(tmp_path, sites, cause, effect, cure):
    (sites[1] / "sitecustomize.py").write_text(cause)
    (tmp_path / "train.py").write_text(PROLOGUE + effect + LOOP.format(""))
    answer = check(tmp_path, "old", "new", "--bisect", "--", "train.py")
    assert "Settings that differ: " in answer.text and cure in answer.text


def test_a_hang_ends_a_check_that_has_no_budget(tmp_path, sites):
    (tmp_path / "train.py").write_text(PROLOGUE + LOOP.format("999 if NEW and _ == 9 else 0"))
    answer = check(tmp_path, "old", "new", "--to-end", "--", "train.py", KERNELWATCH_TIMEOUT="12")
    assert answer.status == 1 and "timed out: no step ended" in answer.text
