"""A user's own history follows the calls of their training."""

import json

from support.projects import Project

TRAINING = """
import torch, torch.nn.functional as F
open("written", "w").close()
model, x = torch.nn.Linear(16, 4), torch.randn(32, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
while True:
    for rows in (x[:8], x):
        with torch.autocast("cpu", torch.bfloat16):
            out = model(rows)
        loss = F.softmax(out.float().view(-1, 4), dim=1).mul(torch.tensor([0.3, 0.1, 0.4, 0.2]))
        loss.sum().backward()
        optimizer.step()
"""


def test_recorded_calls_are_added_once_and_measured(tmp_path):
    project = Project.started(tmp_path, [])
    (project.path / "train.py").write_text(TRAINING)
    (table := project.path / "calls.txt").write_text("f32[64].exp()  # mine")

    def record():
        printed = project.run("kernelwatch", "record", "--json", "--", "train.py")
        return json.loads(printed[printed.index("{") :])  # after what it tells of its progress

    first = record()
    rows = table.read_text().splitlines()
    assert rows == ["f32[64].exp()  # mine", "", "# From train", *first["added"]]
    (linear,) = (row for row in rows if "F.linear" in row)
    assert linear.startswith("with autocast(bf16): F.linear(f32[32, 16]")
    assert linear.endswith(" with backward")
    assert rows[-1].endswith("lr=0.1, momentum=0.9).step()")
    assert not any("view" in row or "add_" in row for row in rows)
    assert [(one["function"], one["line"]) for one in first["left_out"]] == [
        ("torch.tensor", "train.py:10")
    ]
    assert not first["wrong"] and not (project.path / "written").exists()

    second = record()
    assert (second["added"], second["known"]) == ([], len(first["added"]))
    assert table.read_text().splitlines() == rows

    project.run("asv", "run", "HEAD^!", "--quick", "-b", r"calls\..*'cpu'.*softmax")
    (point,) = project.points().values()
    assert {cell.reading.outcome.value for _, _, cell in point.cells()} == {"ok"}
    assert len(point.tables["calls.Call.track_time"].cells) == 2
    assert len(point.tables["calls.AwkwardValues.track_awkward_values"].cells) == 1


def test_a_command_that_fails_adds_nothing(tmp_path):
    project = Project.started(tmp_path, [])
    (project.path / "train.py").write_text("raise ValueError('no data')")
    printed = project.run("kernelwatch", "record", "--", "train.py", status=2)
    assert "ValueError: no data" in printed
    assert not (project.path / "calls.txt").exists()
