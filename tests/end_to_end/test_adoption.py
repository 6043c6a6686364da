"""`kernelwatch init .` in a repository that exists."""

import json
import re
import shlex

import pytest
from support.projects import Project, without_torch, write_wheel

from kernelwatch.project import asv_conf, releases

FILES = {
    "pyproject.toml": '[project]\nname = "my-net"\n'
    'dependencies = ["torch>=2", "numpy<3", "einops>=0.6"]',
    "src/my_net/__init__.py": "COST = 1",
    "src/other/__init__.py": "",
    "tests/__init__.py": "",
    "results/table.csv": "mine",
    ".gitignore": "mine",
}
BENCHMARK = "def track_cost():\n    import my_net\n    return my_net.COST\n"


def repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    project = Project(folder, {"KERNELWATCH_PYTHON": without_torch()})
    project.git("init", "-q", "-b", "trunk")
    project.commit()
    return project


def follow_the_advice(project, said):
    for command in said.rpartition("Next: ")[2].split(" && "):
        project.run(*shlex.split(command))


def test_it_finds_the_package_changes_no_file_and_gives_a_site_of_its_own(tmp_path):
    files = {**FILES, "benchmarks/mine.py": "raise SystemExit"}
    project = repository(tmp_path, files)
    said = project.run("kernelwatch", "init", ".", "--workflows")
    rows = releases.load(tmp_path)
    assert rows.subject == "src/my_net" and rows.pinned.packages[-1] == "einops>=0.6"
    assert "numpy<3" not in rows.pinned.packages
    (tmp_path / "kernelwatch_benchmarks/example.py").write_text(BENCHMARK)
    (tmp_path / "src/my_net/__init__.py").write_text("COST = 2")
    project.git("commit", "-qam", "Widen the <b>layers</b>")
    workflow = (tmp_path / ".github/workflows/commits.yml").read_text()
    assert '["trunk"]' in workflow and "git add kernelwatch_results" in workflow
    project.run(*shlex.split(re.search(r"asv run .*(?= \|\|)", workflow)[0]))
    follow_the_advice(project, said)
    page = (tmp_path / ".asv/html/index.html").read_text()
    assert "<title>my-net" in page and "Widen the &lt;b&gt;layers" in page
    assert "spmm" not in page and not (tmp_path / ".asv/html/spmm.html").exists()
    del files["src/my_net/__init__.py"]
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_an_asv_configuration_and_its_results_are_kept(tmp_path):
    conf = "// mine\n" + json.dumps({"version": 1, "repo": ".", "benchmark_dir": "perf"})
    files = {**FILES, "asv.conf.json": conf, "perf/__init__.py": "", "perf/cost.py": BENCHMARK}
    project = repository(tmp_path, files)
    follow_the_advice(project, project.run("kernelwatch", "init", "."))
    assert "cost.track_cost" in project.run("kernelwatch", "outcomes", "HEAD", "--json")
    assert {name: (tmp_path / name).read_text() for name in files} == files
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["table.csv"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "no package"),
        ({"a/__init__.py": "", "b/__init__.py": ""}, "several packages: a, b"),
        ({**FILES, "releases.toml": ""}, "releases.toml exists"),
    ],
)
def test_what_cannot_be_adopted_is_left_alone(tmp_path, files, message):
    project = repository(tmp_path, files)
    assert message in project.run("kernelwatch", "init", ".", status=2)
    assert set(project.git("status", "--short").splitlines()) <= {"?? results/"}


def test_every_row_gets_what_is_included_or_at_an_address_and_the_rest_is_named(tmp_path):
    wheel = write_wheel(tmp_path / "wheels", "far_away", "1", {})
    files = {
        "net/__init__.py": "",
        ".gitignore": "results/",
        "requirements.txt": f"-r base.txt\n{wheel.as_uri()}\n./vendored",
        "base.txt": "einops\nnumpy<2",
    }
    said = " ".join(repository(tmp_path / "net", files).run("kernelwatch", "init", ".").split())
    for row in releases.load(tmp_path / "net").rows:
        assert row.packages[-2:] == ("einops", f"far-away @ {wheel.as_uri()}")
    assert "`./vendored` in requirements.txt is left out" in said and "in place of numpy<2" in said
    assert asv_conf.load(tmp_path / "net").results_dir == "kernelwatch_results"


def test_requirements_as_windows_saves_them_are_read_or_named(tmp_path):
    project = repository(tmp_path, {"net/__init__.py": ""})
    text = "einops>=0.6  # for heads\r\n--no-binary x\r\ntorchvision==0.1\r\n"
    (tmp_path / "requirements.txt").write_bytes(text.encode("utf-16"))
    assert "is not in UTF-8" in project.run("kernelwatch", "init", ".", status=2)
    (tmp_path / "requirements.txt").write_bytes(text.encode("utf-8-sig"))
    assert "beside torch: einops>=0.6, torchvision." in project.run("kernelwatch", "init", ".")
