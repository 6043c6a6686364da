"""The parts of a script's check that run in a stack."""

import os
import subprocess
import sys

import pytest
import torch

from kernelwatch.analysis import outputs as comparing
from kernelwatch.measure import devices, profiles, settings
from kernelwatch.measure.record import Reading
from kernelwatch.measure.users_code import lines, outputs
from kernelwatch.workloads import working_copy

X = torch.linspace(1, 2, 1000)


def calls(*values, draws=()):
    return {"calls": list(map(outputs.summaries, values)), "draws": list(draws), "of": "result"}


@pytest.mark.parametrize(
    ("after", "agreement", "note"),
    [
        (X * (1 + 1e-6), "equal within rounding", "the first 1 calls"),
        (X * 1.01, "different", "by up to 1.0%"),
        (X.index_fill(0, torch.tensor([7]), torch.nan), "wrong result", "NaN or inf"),
        (X / 0, "wrong result", "NaN or inf"),
        (X[:50], "wrong result", "(50,), against (1000,)"),
        (None, "wrong result", "the shape none"),
    ],
)
def test_results_are_told_apart(after, agreement, note):
    sides = [calls(X), calls(after)]
    found = comparing.compare(*sides, lambda: sides)
    assert found[0] == agreement and note in found[1]


def test_a_difference_is_blamed_on_a_random_stream_only_if_each_side_repeats_itself():
    old, new = (calls(value, draws=[(value, "dropout", "a.py:3")]) for value in (1, 2))
    agreement, note = comparing.compare(old, new, lambda: [old, new])
    assert agreement == "another random stream" and note.startswith("dropout at a.py:3")
    assert comparing.compare(old, new, lambda: [new, new])[0] == "not compared"
    assert comparing.compare(calls(None), calls(None), list)[0] == "not compared"


def test_an_operator_has_its_line_also_in_the_backward_pass(device, monkeypatch):
    monkeypatch.setattr(lines, "folders", [os.path.dirname(__file__)])
    monkeypatch.setenv(settings.REQUEST, f'["{settings.EXPLAIN}"]')
    layer, index = torch.nn.Embedding(100, 8).to(device), torch.arange(100, device=device)

    def call():
        out = layer(index)
        out.sum().backward()

    found = profiles.attached(Reading(1), devices.open_device(device), call).details["profile"]
    line = f"test_programs.py:{call.__code__.co_firstlineno + 1}"
    assert found["lines"]["aten::embedding"] == line
    assert found["lines"]["aten::embedding_dense_backward"] == f"the backward pass of {line}"


def test_the_copy_of_a_working_folder_is_as_the_folder_for_each_process(tmp_path, monkeypatch):
    work = tmp_path / "work"
    for name in ("kept", "changed", "gone/deep", "env/pyvenv.cfg", "../data/rows"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(name)
    (work / "link").symlink_to(work / "kept")
    monkeypatch.setenv(settings.COPY, str(tmp_path / "copies"))
    monkeypatch.chdir(work)

    def state(folder):
        return {name: (folder / name).read_text() for name in ("kept", "changed", "gone/deep")}

    before = state(work)
    for _ in range(2):
        working_copy.enter(str(work))
        copy = type(work).cwd()
        assert copy != work and state(copy) == before and not (copy / "new").exists()
        assert (copy / "env").is_symlink() and (copy / "../data/rows").exists()
        subprocess.run("echo | tee link changed; rm -r gone; mkdir new", shell=True, check=True)
        assert state(work) == before and not (work / "new").exists()
    assert working_copy.moved(f"--out={work}/a", str(work)) == f"--out={copy}/a"
    assert working_copy.moved(f"{work}s", str(work)) == f"{work}s"


STEPS = """
import torch
from kernelwatch.workloads import stepping
marks = []
stepping._after_each_step(lambda: marks.append(name))
class Wrapped(torch.optim.SGD):
    def step(self): super().step()
kinds = {"a": torch.optim.SGD, "b": Wrapped, "c": torch.optim.Adam}
made = {name: kind([torch.ones(1)], 1) for name, kind in kinds.items()}
torch.optim.lr_scheduler.StepLR(made["a"], 1)
for name in "ababab" + "cccc":
    made[name].step()
print("".join(marks))
"""


def test_of_several_optimizers_one_marks_the_steps_until_it_is_left():
    assert subprocess.check_output([sys.executable, "-c", STEPS], text=True) == "aaaccc\n"
