"""A user's own repository, graph, operator, backend and interpreter."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support.projects import BIN, ROOT, VERSION, Project, empty_environment

from kernelwatch.reporting import published

BACKEND = """
import torch
from kernelwatch import Prepared

def prepare(matrix):
    leaf = matrix.coo().to_dense().requires_grad_()
    return Prepared(lambda dense: leaf @ dense * {factor}, leaf)
"""
ON_GRAPHS = """
import time
from kernelwatch import Operator, own_graphs

class Degrees(Operator):
    version, sizes, modes, implementations = "1", own_graphs(), ["inference"], ["slow", "quick"]

    def build(self, graph, implementation):
        assert (graph.num_nodes, graph.width, graph.edge_index.tolist()) == (3, 8, [[0, 1], [1, 2]])
        delay = 0.003 if implementation == "slow" else 0
        return lambda index: time.sleep(delay) or index.bincount(), graph.edge_index[1]
"""
OWN_ROW = f"""
[[release]]
torch = "{VERSION}"
date = 2026-08-01
interpreter = "$MY_PYTHON"
label = "vendor"
"""


def pip(python, *arguments):
    subprocess.run(
        [python, "-m", "pip", "-q", *map(str, arguments)], check=True, capture_output=True
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository, whether or not it has been committed."""
    folder = tmp_path_factory.mktemp("source")
    skip = shutil.ignore_patterns("__pycache__")
    for part in (".github", "benchmarks", "pkgsrc", "scripts"):
        shutil.copytree(ROOT / part, folder / part, ignore=skip)
    for name in ("asv.conf.json", "releases.toml", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    (folder / "html/data").mkdir(parents=True)
    shutil.copy(ROOT / "html" / published.FILE, folder / "html/data")
    (folder / "results").mkdir()
    shutil.copy(ROOT / "results/compatibility.jsonl", folder / "results")
    project = Project(folder)
    project.git("init", "-q")
    project.git("add", "results")
    project.commit()
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(sys.executable, "wheel", "--no-deps", "-w", folder, source)
    (built,) = folder.glob("*.whl")
    return built


def installed(requirement, tmp_path):
    """The Python of an environment with this one's libraries, but not its editable kernelwatch."""
    site, python = empty_environment(tmp_path / "env"), tmp_path / "env/bin/python"
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip(python, "install", "--no-deps", "--no-compile", "--ignore-installed", requirement)
    return python


def test_an_install_from_git_has_the_files_of_the_wheel(source, wheel, tmp_path):
    def files(route, requirement):
        installed(requirement, tmp_path / route)
        (site,) = (tmp_path / route).glob("env/lib/*/site-packages")
        return {
            path.relative_to(site) for path in site.glob("*/**/*") if "dist-info" not in str(path)
        }

    assert files("git", f"git+{source.as_uri()}") == files("wheel", wheel) != set()


def test_tunedops_installs_alone_and_beside_kernelwatchs_copy(source, wheel, tmp_path):
    python = installed(wheel, tmp_path)

    def ask(code):
        return subprocess.check_output([python, "-c", code], text=True, cwd=tmp_path)

    where = "import importlib.util; print(importlib.util.find_spec('tunedops').origin)"
    requires = "import importlib.metadata; print(importlib.metadata.requires({!r}))"
    assert "tunedops" not in ask(requires.format("kernelwatch"))
    address = f"git+{source.as_uri()}#subdirectory=pkgsrc/tunedops"
    pip(python, "install", "--no-deps", "--ignore-installed", address)
    assert ask(requires.format("tunedops")) == "['torch>=1.7.1']\n"
    assert "site-packages/tunedops/" in ask(where)
    without_compiler = "import os; os.environ.update(CXX='none', TUNEDOPS_CACHE='empty')"
    assert (
        ask(f"{without_compiler}; import tunedops; print(tunedops.fallback_reason())") == "None\n"
    )
    pip(python, "uninstall", "--yes", "tunedops")
    assert "kernelwatch_bundled/tunedops/" in ask(where)


def test_an_installed_kernelwatch_starts_a_working_history(wheel, tmp_path):
    python = installed(wheel, tmp_path)
    kernelwatch, folder = tmp_path / "env/bin/kernelwatch", tmp_path / "my history"
    Project(tmp_path).run(kernelwatch, "init", folder, "--workflows")
    assert "a history already" in Project(tmp_path).run(kernelwatch, "init", folder, status=2)

    project = Project(folder, {"KERNELWATCH_PYTHON": sys.executable})
    model = folder / "model/__init__.py"
    model.write_text(model.read_text().replace("4 * width", "16 * width"))
    project.commit()
    cases = [
        "-b",
        r"example.*'cpu', 256.*'training'",
        "-b",
        r"spmm.*'cpu', 'uniform-n2.5k.*'tunedops'",
    ]
    project.run(python, "-m", "asv", "run", "HEAD~1^!", "--quick", *cases)
    project.run(python, "-m", "asv", "run", "HEAD", *cases)
    output = project.run(python, "-m", "asv", "compare", "HEAD~1", "HEAD")
    assert any("| + " in line and "Block.track_peak_memory" in line for line in output.splitlines())
    project.run(python, "-m", "asv", "publish")
    assert "example.Block" in (folder / "html/tables.html").read_text()
    for point in project.points().values():
        assert [cell.reading.outcome for _, _, cell in point.cells()] == ["ok"] * 14


def test_a_graph_a_backend_and_an_interpreter_by_configuration_alone(tmp_path):
    project = Project.started(tmp_path, ["spmm"], KERNELWATCH_PYTHON="", MY_PYTHON=sys.executable)
    (project.path / "roads.csv").write_text("From;To;Weight\nA;B;0,5\nB;C;2\n")
    (project.path / "graphs.toml").write_text(
        '[[graph]]\nname = "roads"\nfile = "roads.csv"\nwidth = 8'
    )
    (project.path / "backends").mkdir()
    for name, factor in (("mine", 1), ("sloppy", 1.01)):
        (project.path / f"backends/{name}.py").write_text(BACKEND.format(factor=factor))
    with (project.path / "releases.toml").open("a") as rows:
        rows.write(OWN_ROW)
    (project.path / "benchmarks/mine.py").write_text(ON_GRAPHS)
    point, cases = (
        f"torch-{VERSION}+vendor",
        r"Spmm.track_forward_time\('cpu', 'roads.*'(mine|sloppy)'",
    )
    project.run("asv", "run", point, "--quick", "-b", cases)
    rows = json.loads(project.run("kernelwatch", "outcomes", point, "--json"))
    assert [(row["outcome"], row["provenance"]["sdk"]) for row in rows] == [
        ("ok", "vendor"),
        ("wrong result", "vendor"),
    ]

    project.run("asv", "run", point, "-b", r"Degrees.track_time\('cpu', 'roads")
    (report,) = json.loads(project.run("kernelwatch", "report", point, "--json"))
    assert [(row["name"], row["over_fastest"] > 2) for row in report["implementations"]] == [
        ("quick", False),
        ("slow", True),
    ]
    project.run("asv", "rm", "-y", "benchmark=mine.*")

    # Other edges are another series, and a pack takes all of it along.
    (project.path / "roads.csv").write_text("1 2\n2 3\n")
    project.run("kernelwatch", "pack")
    errors = cases.replace("forward_time", "forward_error")
    project.run("python", "kernelwatch-node.pyz", "--release", point, "-b", errors)
    assert "Imported 2 results" in project.run("kernelwatch", "import", "kernelwatch-bundle.json")
    (stored,) = project.points().values()
    assert len({params[1] for _, params, _ in stored.cells()}) == 2


def test_advice_ranks_the_backends_and_tries_none_that_cannot_fit(tmp_path):
    lines = (f"n{node} n{(node * 7 + 1) % 50_000}\n" for node in range(50_000))
    (tmp_path / "graph.txt").write_text("".join(lines))
    done = subprocess.run(
        [BIN / "kernelwatch", "advise", "graph.txt", "--json", "--width", "4", "--timeout", "100"],
        cwd=tmp_path,
        env={**os.environ, "KERNELWATCH_MEMORY_GB": "3"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "backends done: tunedops" in done.stderr, done.stderr
    *ranked, last = json.loads(done.stdout)["backends"]
    assert (last["backend"], last["outcome"]) == ("torch_coo", "out of memory")
    needed = re.match(r"not tried: it would need about ([\d.]+) GB", last["reason"])[1]
    assert float(needed) == pytest.approx(4 * 50_000**2 / 1e9, rel=0.15)
    assert [entry["seconds"] for entry in ranked] == sorted(entry["seconds"] for entry in ranked)
    assert all(e["error"] < 1e-6 and e["share"] > 0 and e["prepare_seconds"] > 0 for e in ranked)


def test_advice_ranks_the_ways_to_run_a_layer(tmp_path, device):
    (tmp_path / "g").write_text("".join(f"{n % 500} {n * 7 % 499}\n" for n in range(2_000)))
    options = ["--json", "--layer", "gatv2", "--width", "8", "--device", device]
    output = subprocess.check_output([BIN / "kernelwatch", "advise", "g", *options], cwd=tmp_path)
    found = {entry["backend"]: entry for entry in json.loads(output)["backends"]}
    assert set(found) == {"pyg_layer_edge_index", "pyg_layer_csr", "tunedops_accelerate"}
    assert all(entry["error"] < 1e-5 and entry["seconds"] > 0 for entry in found.values())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_advice_on_a_gpu_tries_none_that_cannot_fit(tmp_path, dtype):
    nodes = 400_000  # a dense copy takes 320 GB in float16
    (tmp_path / "g").write_text("".join(f"{n} {(n * 7 + 1) % nodes}\n" for n in range(nodes)))
    options = ["--json", "--device", "cuda", "--dtype", dtype, "--width", "16"]
    done = subprocess.run(
        [BIN / "kernelwatch", "advise", "g", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = {entry["backend"]: entry for entry in json.loads(done.stdout)["backends"]}
    assert found["tunedops"]["error"] < 1e-3 and 0 < found["tunedops"]["share"] < 1
    assert not [entry for entry in found.values() if entry["outcome"] == "crashed"]
    assert dtype == "float16" or found["torch_coo"]["reason"].startswith("not tried")


@pytest.mark.gpu
def test_a_graph_of_ones_own_runs_on_a_gpu(tmp_path):
    project = Project.started(tmp_path, ["spmm"])
    (project.path / "roads.csv").write_text("From;To;Weight\nA;B;0,5\nB;C;2\n")
    (project.path / "graphs.toml").write_text('[[graph]]\nname = "roads"\nfile = "roads.csv"')
    project.run("asv", "run", "HEAD", "-b", r"Spmm.*'cuda', 'roads.*'(tunedops|torch_csr)'")
    (point,) = project.points().values()
    gaps = [(name, params[-1]) for name, params, cell in point.cells() if cell.value is None]
    assert gaps == [("spmm.Spmm.track_forward_backward_device_time", "'torch_csr'")]
    assert sum(bool(cell.pairing) for _, _, cell in point.cells()) == 9


def test_advice_refuses_values_that_overflow(tmp_path):
    Path(tmp_path, "g").write_text("5 2 1e9\n")
    output = Project(tmp_path).run("kernelwatch", "advise", "g", "--dtype", "float16", status=2)
    assert "overflows float16" in output
