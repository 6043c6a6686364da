"""Real asv, real stacks and real torch, with a slowdown planted on each axis."""

import json
import re
import subprocess
import urllib.request

import pytest
from support.projects import BIN, CASE, Project, only_index, write_torch

from kernelwatch.project import releases

SLOW_COMMIT = """
import time
_fast = spmm
def spmm(*arguments):
    time.sleep(0.05)
    return _fast(*arguments)
"""
# A call's time is what it has slept, for the profiler too, however busy this machine is.
SLEEP_CLOCK = """
import time, types, torch
from kernelwatch.measure import devices, interleaved
slept = []
time.sleep = lambda seconds, sleep=time.sleep: slept.append(seconds) or sleep(seconds)
devices.time = types.SimpleNamespace(perf_counter=lambda: sum(slept))
torch.autograd.profiler_util.FunctionEvent.self_cpu_time_total = 0
interleaved._DELAYED_SHARE = float("inf")
"""
DELAYS = {"2.90.1": 0.01, "2.90.2": 0.01, "2.90.3": 0.05, "2.90.4": 0.05}
CSR, OURS = (rf"track_forward_time\({CASE}'{name}'\)" for name in ("torch_csr", "tunedops"))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    for version, delay in DELAYS.items():
        write_torch(folder / "index", version, delay)
    project = Project.create(folder, list(DELAYS), ["spmm"], **only_index(folder / "index"))
    with (project.path / "pkgsrc/tunedops/__init__.py").open("a") as module:
        module.write(SLOW_COMMIT.replace("0.05", "0.01").replace("_fast", "_plain"))
    with (project.path / "benchmarks/__init__.py").open("a") as module:
        module.write(SLEEP_CLOCK)
    project.git("commit", "-qa", "--amend", "--no-edit")
    project.commit()
    with (project.path / "pkgsrc/tunedops/__init__.py").open("a") as module:
        module.write(SLOW_COMMIT)
    project.culprit = project.commit()
    project.commit()
    project.run("asv", "run", "torch-2.90.1..torch-2.90.3", "-b", CSR)
    project.run("asv", "run", "TAGS", "--skip-existing-commits", "-E", "virtualenv", "-b", CSR)
    assert "Traceback" not in project.run(
        "asv", "run", "some-branch", "-b", OURS, "--parallel", "2"
    )
    project.run("asv", "publish")
    return project


def test_both_slowdowns_reach_the_regressions_data(history):
    hashes = history.published("index.json")["revision_to_hash"]
    found = {
        (re.search(r"'(\w+)'\)", name)[1], params["branch"], hashes[str(jump[1])])
        for name, _, params, _, _, _, jumps in history.published("regressions.json")["regressions"]
        for jump in jumps
    }
    release = releases.load(history.path).require("torch-2.90.3")
    assert found == {("torch_csr", "releases", release.id), ("tunedops", "main", history.culprit)}


def test_the_site_names_releases_and_links_our_page(history):
    assert set(history.published("index.json")["tags"]) == {f"torch-{v}" for v in DELAYS}
    command = [BIN / "python", "-u", "-m", "asv", "preview", "--port", "0"]
    with subprocess.Popen(command, cwd=history.path, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(m[0] for line in server.stdout if (m := re.search(r"http://\S+/", line)))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"New in torch 2.90.4" in opener.open(url).read()
            assert b"torch 2.90.3" in opener.open(url + "tables.html").read()
        finally:
            server.kill()


@pytest.mark.parametrize("pair", [("torch-2.90.1", "torch-2.90.4"), ("HEAD~2", "HEAD")])
def test_compare_marks_the_slowdown(history, pair):
    output = history.run("asv", "compare", *pair, "--no-stats")
    assert re.search(r"\| \+ .*track_forward_time", output)
    assert "n/a" not in output and "Also changed" not in output


def test_plain_run_measures_both_heads_and_spares_stored_results(history):
    before = history.points()
    output = history.run("asv", "run", "--quick", "-b", OURS, KERNELWATCH_THREADS="1")
    assert output.count(": 1 measured") == 2
    after = history.points()
    for id, point in before.items():
        for name, params, cell in point.cells():
            assert after[id].cell(name, params).value == cell.value
    newest = after[releases.load(history.path).rows[-1].id]
    (added,) = [cell for _, params, cell in newest.cells() if "'tunedops'" in params]
    assert added.one_sample and added.reading.provenance["threads"] == "1"


def test_new_all_and_skip_existing_choose_what_is_missing(history):
    everything = history.run("asv", "run", "ALL", "--skip-existing-commits", "-b", OURS)
    assert "Nothing was left to measure" in everything
    head = history.commit()
    new = history.run("asv", "run", "NEW", "--quick", "-b", OURS)
    assert new.count(": 1 measured") == 1 and head in history.points()
    again = history.run("asv", "run", "HEAD", "--skip-existing", "-b", OURS)
    assert "Nothing was left to measure" in again


def test_a_finding_says_where_its_time_went_and_becomes_a_script(history):
    found = json.loads(history.run("kernelwatch", "regressions", "--json", "-b", "torch_csr"))
    step = max(found, key=lambda one: one["ratio"])
    assert step["operators"][0]["name"] == "outside torch's operators"  # the delay is a sleep
    pages = "".join(path.read_text() for path in history.path.glob("html/data/findings-*.js"))
    assert "Of the 40 ms added, all of it is outside torch's operators." in pages
    script = history.run("kernelwatch", "reproduce", "2.90.1", "2.90.4", "-b", CSR)
    assert (
        re.search(r"#   \S+ ms with torch 2.90.4, ", script)
        and "torch.sparse.mm(A, dense)" in script
    )
