import importlib.metadata
import re
import shlex
import tomllib

import pytest
from asv import commands as commands_of_asv
from support.projects import ROOT, Project

from kernelwatch.cli import main
from kernelwatch.project import command_entries, costs, releases, user_files

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Their Python is not meant to be run as it stands, so each has a test of its own.
SCRIPTS, EXTENDING = ROOT / "docs/scripts.md", ROOT / "docs/extending.md"


def examples_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def examples(language):
    found = [code for page in PAGES for code in examples_in(page, language)]
    assert found
    return found


def pages_with_programs():
    others = [page for page in PAGES if page not in (SCRIPTS, EXTENDING)]
    found = [page for page in others if examples_in(page, "python")]
    assert ROOT / "docs/tunedops.md" in found
    return found


def commands(program):
    lines = "".join(examples("sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    split = (shlex.split(line, comments=True) for line in lines)
    return sorted({tuple(words[1:]) for words in split if words[:1] == [program]})


@pytest.mark.parametrize("page", pages_with_programs(), ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples_in(page, "python"):
        exec(example, {})


def test_the_example_of_a_script_runs():
    (example,) = examples_in(SCRIPTS, "python")
    exec(example, scope := {})
    scope["bench_step"]()()


def test_the_examples_of_extending_are_measured_by_asv(tmp_path):
    operator, backend, suite = examples_in(EXTENDING, "python")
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
        elif "command" in data:
            (tmp_path / "commands.toml").write_text(example)
            assert len(command_entries.load(tmp_path)) == len(data["command"])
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


def links_in(page):
    """Each as its file and its anchor, either of which may be empty."""
    return re.findall(r"\]\((?=[\w.#])([\w./-]*)(?:#([\w-]+))?\)", page.read_text())


def anchors_in(page):
    """As GitHub makes them of the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.M)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links_in(page):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in anchors_in(target)


def test_the_readme_lists_every_page():
    listed = {ROOT / path for path, _ in links_in(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= listed
