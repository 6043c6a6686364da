"""A check names a planted cause, and its reproducer shows it with nothing of the user's."""

import pytest
from support.commands import PROLOGUE, add_environment, add_package, check

LIBRARY = """
import time
def pause(rows):
    time.sleep({seconds})
def read(count):
    assert {works}, "Weights only load failed"
"""
# A function that torch takes for one of its own.
OTHER_GELU = """
import torch
def gelu(x):
    if torch.overrides.has_torch_function_unary(x):
        return torch.overrides.handle_torch_function(gelu, (x,), x)
    return {factor} * torch.nn.functional.gelu(x)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("causes")
    old, new = add_environment(path / "old"), add_environment(path / "new")
    add_package(old, "tools", "1.0", LIBRARY.format(seconds=0.002, works=True))
    add_package(new, "tools", "2.0", LIBRARY.format(seconds=0.05, works=False))
    add_package(old, "other_gelu", "1.0", OTHER_GELU.format(factor=1))
    add_package(new, "other_gelu", "2.0", OTHER_GELU.format(factor=1.5))
    return path


def checked(folder, script, *options):
    (folder / "train.py").write_text(PROLOGUE + script)
    return check(folder, "old", "new", *options, "--", "train.py")


def test_a_slow_function_of_another_library(folder, tmp_path):
    script = "import tools\nfor _ in range(24): step(0); tools.pause(x)"
    answer = checked(folder, script, "-b", "track_time", "--reproducer", path := tmp_path / "r.py")
    assert "is in tools.pause (train.py:10)" in answer.text
    assert "shows the change: with made-up values, tools.pause takes" in answer.text
    text = path.read_text()
    assert "tools.pause(x)" in text and "tools 1.0" in text and "tools 2.0" in text
    assert "train" not in text and str(folder) not in text and len(text.splitlines()) <= 30


def test_a_wait_for_the_loader_is_told_from_work(folder):
    script = """
class Rows(list):
    def __getitem__(self, at): time.sleep(0.06 if NEW else 0.002); return at
for _ in torch.utils.data.DataLoader(Rows(range(40)), num_workers=1, prefetch_factor=1): step(0.002)
"""
    answer = checked(folder, script, "-b", "track_time")
    assert "is a wait for the DataLoader's workers (train.py:12)" in answer.text


def test_a_crash_has_its_cure_and_its_reproducer(folder, tmp_path):
    script = "import tools\nstep(); tools.read(3)"
    answer = checked(folder, script, "--json", "--reproducer", tmp_path / "r.py")
    assert "weights_only=False" in answer.case("time")["note"]
    made = answer.report["reproducer"]
    assert made["shows_change"] and made["call"]["function"] == "tools.read"


def test_other_results_and_a_leak_have_their_calls(folder, tmp_path):
    script = """
import other_gelu
kept = []
for _ in range(40):
    time.sleep(0.01)
    other_gelu.gelu(model(x)).mean().backward()
    scratch = torch.ones(500_000)
    if NEW: kept.append(scratch)
"""
    answer = checked(folder, script, "-b", "held", "--to-end", "--reproducer", tmp_path / "r.py")
    assert "is other_gelu.gelu (train.py:14): from the same inputs" in answer.text
    assert "What stays is allocated by torch.ones (train.py:15)." in answer.text
    assert "shows the change: with made-up values, other_gelu.gelu gives results" in answer.text


def test_a_late_nan_has_the_call_that_first_gives_it(folder):
    script = """
for n in range(1, 30):
    shifted = model(x).abs() - (100 if NEW and n == 12 else 0)
    shifted.sqrt().mean().backward()
"""
    answer = checked(folder, script, "-b", "peak")
    assert (
        "first call that gives NaN or inf from finite inputs is Tensor.sqrt (train.py:12)"
        in answer.text
    )


def test_a_file_of_the_users_is_not_replaced_by_a_reproducer(folder):
    answer = checked(folder, "step()", "--reproducer", "train.py")
    assert answer.status == 2 and "train.py exists, and is no reproducer" in answer.text
    assert (folder / "train.py").read_text().endswith("step()")
