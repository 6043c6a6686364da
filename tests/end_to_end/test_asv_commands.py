"""asv's other commands, in a history made by `init`, and mistakes that must cost no download."""

import sys

import pytest
from support.projects import Project, new_cache, only_index


@pytest.fixture
def project(tmp_path):
    env = {"KERNELWATCH_CACHE": new_cache(tmp_path), **only_index(tmp_path)}
    return Project.started(tmp_path, ["example"], KERNELWATCH_PYTHON="", **env)


def test_asv_check_and_an_existing_environment(project):
    assert "No problems found" in project.run("asv", "check", KERNELWATCH_PYTHON=sys.executable)
    case = r"example.*peak_memory.'cpu', 256, 'float32', 'inference'"
    assert "1 measured, 0 failed" in project.run("asv", "run", "-E", "existing", "-b", case)


def test_mistakes_are_refused_before_any_stack_is_made(project):
    said = [project.run("asv", "run", "-b", pattern, status=1) for pattern in ("Block(", "Blok")]
    (project.path / "benchmarks/broken.py").write_text("import torch\ndef time_it(:\n")
    said.append(project.run("asv", "run", status=1))
    messages = ["is not a regular expression", "No benchmark matches Blok", "broken.py, line 2: "]
    assert all(message in output for message, output in zip(messages, said, strict=True)), said
    assert "making the stack" not in "".join(said)


def test_a_benchmark_that_fails_to_import_is_not_tried_on_other_stacks(project):
    (project.path / "benchmarks/broken.py").write_text("import no_such_module")
    output = project.run(
        "asv", "run", "HEAD", status=1, KERNELWATCH_PYTHON=sys.executable, shows_traceback=True
    )
    assert "no_such_module" in output and "trying different" not in output
