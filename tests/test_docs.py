import importlib.metadata
import re
import shlex
import tomllib

import pytest
from asv import commands as commands_of_asv
from support.projects import ROOT, Project

from kernelwatch.cli import main
from kernelwatch.project import costs, releases, user_files

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]


def examples(language, pages=PAGES):
    texts = [page.read_text() for page in pages]
    found = [code for text in texts for code in re.findall(rf"```{language}\n(.*?)```", text, re.S)]
    assert found
    return found


def commands(program):
    lines = "".join(examples("sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    split = (shlex.split(line, comments=True) for line in lines)
    return sorted({tuple(words[1:]) for words in split if words[:1] == [program]})


def test_the_python_examples_of_tunedops_run():
    for example in examples("python", [ROOT / "docs/tunedops.md"]):
        exec(example, {})


def test_the_example_of_a_script_runs():
    (example,) = examples("python", [ROOT / "docs/scripts.md"])
    exec(example, scope := {})
    scope["bench_step"]()()


def test_the_examples_of_extending_are_measured_by_asv(tmp_path):
    found = examples("python", [ROOT / "docs/extending.md"])
    run_elsewhere = examples("python", [ROOT / "docs/tunedops.md", ROOT / "docs/scripts.md"])
    assert len(found) + len(run_elsewhere) == len(examples("python"))
    operator, backend, suite = found
    project = Project.started(tmp_path, ["spmm"])
    (project.path / "benchmarks/mine.py").write_text(operator + suite)
    (project.path / "backends").mkdir()
    (project.path / "backends/dense.py").write_text(backend)
    (project.path / "backends/lacking.py").write_text(backend.replace('"torch"', '"no_such_one"'))
    (project.path / "backends/own.py").write_text(backend + 'require_library("zipp")')
    cases = r"Sage.*'cpu', 128|Index|Spmm.*'cpu', 'uniform-n2.5k.*'(dense|lacking|own)'"
    project.run("asv", "run", "HEAD", "--quick", "-b", cases)
    (point,) = project.points().values()
    outcomes = {(params[-1], cell.reading.outcome.value) for _, params, cell in point.cells()}
    working = ("'inference'", "'training'", "100", "1000", "'dense'", "'own'")
    assert outcomes == {("'lacking'", "not installed"), *((name, "ok") for name in working)}
    assert point.tables["mine.Index.track_index_memory"].cells["100",].value == 808
    own = next(cell for _, params, cell in point.cells() if "'own'" in params)
    assert own.reading.provenance["zipp"] == importlib.metadata.version("zipp")


def test_the_toml_examples_load(tmp_path, cache):
    for example in examples("toml"):
        data = tomllib.loads(example)
        if "machine" in data:
            (tmp_path / costs.FILE_NAME).write_text(example)
            assert costs.load(tmp_path).entries
        elif "release" in data:
            ours = (ROOT / releases.FILE_NAME).read_text()
            (tmp_path / releases.FILE_NAME).write_text(ours + example)
            assert releases.load(tmp_path).rows[-1].label
        else:
            (tmp_path / user_files.GRAPHS).write_text(example)
            for graph in data["graph"]:
                (tmp_path / graph["file"]).parent.mkdir(exist_ok=True)
                (tmp_path / graph["file"]).write_text("from,to\na,b\nb,c\n")
            assert user_files.graphs(tmp_path)


@pytest.mark.parametrize("words", commands("kernelwatch"), ids=" ".join)
def test_kernelwatch_commands_parse(words, monkeypatch):
    monkeypatch.setattr(main, "exit_status", lambda _: 0)
    assert main.main(words) == 0


@pytest.mark.parametrize("words", commands("asv"), ids=" ".join)
def test_asv_commands_parse(words):
    assert commands_of_asv.make_argparser()[0].parse_args(words).func


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / path).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", re.sub("['?`]", "", text.lower()), re.M)
            assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]
