"""`kernelwatch check OLD NEW -- train.py`: a training script as it is."""

import json
from xml.etree import ElementTree

import pytest
from support.projects import Project

# The sides are commits of `model`. The later one's dropout draws twice, and is far slower.
MODEL = """
import torch
def drop(x):
    {}return torch.nn.functional.dropout(x, 0.5)
"""
TRAIN = """
import sys, torch, model
assert __name__ == "__main__" and sys.argv[1:] == ["--epochs", "1000000"]
x, layer = torch.randn(int(open("../rows").read()), 8), torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(layer.parameters(), 0.01)
assert open("best.pt").read() == "mine"
while True:
    torch.save(layer.state_dict(), "best.pt")
    open("log", "a").write("a step")
    hidden = model.drop(x)
    layer(hidden).square().mean().backward()
    optimizer.step()
"""


@pytest.fixture
def project(tmp_path):
    project = Project.started(tmp_path, ())
    for extra in ("", "torch.rand(10_000_000); "):
        (project.path / "model/__init__.py").write_text(MODEL.format(extra))
        project.commit()
    return project


def test_its_steps_its_results_its_line_and_its_files(project, tmp_path):
    (tmp_path / "rows").write_text("100")
    (project.path / "train.py").write_text(TRAIN)
    (project.path / "best.pt").write_text("mine")
    options = ["--budget", "45", "--json", "--junit", tmp_path / "x", "--markdown", tmp_path / "m"]
    command = ["HEAD~1", "HEAD", *options, "--", "train.py", "--epochs", "1000000"]
    output = project.run("kernelwatch", "check", *command, status=1)
    report = json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]
    time = next(case for case in report["cases"] if case["benchmark"] == "train.track_time")
    first = time["operators"][0]
    assert (time["verdict"], first["name"], first["line"]) == (
        "slower",
        "aten::uniform_",
        "train.py:10",
    )
    (result,) = report["results"]
    assert (
        result["agreement"] == "another random stream" and "rand at train.py:10" in result["note"]
    )
    for text in (
        (tmp_path / "m").read_text(),
        "".join(ElementTree.parse(tmp_path / "x").getroot().itertext()),
    ):
        assert "another random stream" in text
    assert (project.path / "best.pt").read_text() == "mine" and not (project.path / "log").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-- nowhere.py", "nowhere.py cannot be read"),
        ("-- README.md", "README.md, line "),
        ("-- -m no.where", "There is no no/where.py here"),
        ("-- python train.py", "and not python"),
        ("--script model/__init__.py", "write `-- __init__.py` in place of --script"),
    ],
)
def test_a_mistake_is_refused_before_any_stack_is_made(tmp_path, arguments, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/__init__.py").write_text("import torch")
    (tmp_path / "README.md").write_text("It isn't code.")
    folder = Project(tmp_path, {"KERNELWATCH_CACHE": str(tmp_path / "cache")})
    assert message in folder.run(
        "kernelwatch", "check", "2.5.1", "2.7.1", *arguments.split(), status=2
    )
    assert not (tmp_path / "cache/stacks").exists()
