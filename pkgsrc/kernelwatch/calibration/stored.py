"""How far plain `asv run` and `asv compare` can be believed: identical commits, measured minutes
apart, and one with a planted slowdown.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.calibration import load, slowdown
from kernelwatch.calibration.planted import commit_addition
from kernelwatch.errors import UserError
from kernelwatch.project import releases, vcs

# Every backend on one graph, tunedops forward on all, and the quick preset's other cases.
CASES = {
    "cpu": [
        r"Spmm.track_(forward|forward_backward|prepare)_time\('cpu', 'uniform-n5k-e40k-w64'",
        r"Spmm.track_forward_time\('cpu', .*'tunedops'",
        r"dtypes.*track_(first_call_)?time\('cpu', ('1e6', 2|'128x256'|256), 'float32'",
        r"AllReduce.track_(first_call_)?time\('cpu', 2, '1024x8192', 'float32'",
    ],
    "cuda": [
        r"Spmm.*_time\('cuda', 'uniform-n5k-e40k-w64', '(torch_csr|torch_composed|tunedops)'",
        r"Spmm.track_forward_time\('cuda', '\w+-n5k-e\d{3}k-w64', 'tunedops'",
        r"Matmul.*_time\('cuda', 256, 'float32'",
        r"launches.Graph.track_(host_|device_)?time\('cuda', 'diamond'",
    ],
}


@dataclass(frozen=True)
class Row:
    name: str
    mark: str
    ratio: float

    @property
    def is_steady(self) -> bool:
        return "first_call" not in self.name


def run(project: Path, folder: Path, patterns: Sequence[str], quiet: int, loaded: int) -> None:
    """The history is made in `folder`, and published there."""
    create(project, folder)

    def visit(kind: str, addition: str = "# A comment.\n") -> str:
        commit, start = commit_addition(folder, addition), time.monotonic()
        with load.bursts() if kind == "loaded" else contextlib.nullcontext():
            output = asv(folder, "run", f"{commit}^!", *(f"--bench={p}" for p in patterns))
        summary = re.findall(r"^\w+: \d+ number.*|^  \d+ times? taken.*", output, re.MULTILINE)
        print(f"{kind} visit, {time.monotonic() - start:.0f} s:", *summary, flush=True)
        return commit

    calm = [visit("quiet") for _ in range(quiet)]
    busy = [visit("loaded") for _ in range(loaded)]
    planted = visit("planted", slowdown.source(20))

    against_planted = _rows(folder, [(commit, planted) for commit in calm])
    unchanged = _rows(folder, list(itertools.combinations(calm, 2)))
    _report(
        "quiet", unchanged + [r for r in against_planted if not slowdown.VICTIMS.search(r.name)]
    )
    _report(
        "beside the load",
        _rows(folder, [*itertools.product(calm, busy), *itertools.combinations(busy, 2)]),
    )
    if slowed := [row for row in against_planted if slowdown.VICTIMS.search(row.name)]:
        caught, size = (
            sum(row.mark == "+" for row in slowed),
            statistics.median(r.ratio for r in slowed),
        )
        print(f"planted 20%: {caught} of {len(slowed)} marked; the median ratio is {size:.2f}")
    asv(folder, "publish")
    smallest, *_ = re.findall(
        r"half are known to within [\d.]+×",
        (folder / "html/findings.html").read_text("utf-8"),
    )
    print(f"the site: {smallest}")


def create(project: Path, folder: Path) -> None:
    """With no results and no commits, so that its first commit is the baseline."""
    for part in ("benchmarks", releases.TUNEDOPS):
        shutil.copytree(project / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(project / "asv.conf.json", folder)
    rows = (project / releases.FILE_NAME).read_text()
    (folder / releases.FILE_NAME).write_text(re.sub(r"(?m)^(baseline|tunedops) = .*", "", rows))
    vcs.git(folder, "init", "--quiet")
    vcs.git(folder, "add", "--all")
    commit_addition(folder, "")


def asv(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "asv", *arguments], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise UserError(f"asv {arguments[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _rows(folder: Path, pairs: Sequence[tuple[str, str]]) -> list[Row]:
    """As `asv compare` prints them, with its default factor."""
    tables = "".join(asv(folder, "compare", *pair) for pair in pairs)
    cells = re.findall(
        r"^\| ([-+ ]) +\|.*\| +~?([\d.e+-]+) +\| (\S+_time.*?) *\|$", tables, re.MULTILINE
    )
    return [Row(name, mark.strip(), float(ratio)) for mark, ratio, name in cells]


def _report(title: str, rows: Sequence[Row]) -> None:
    if not rows:
        return
    marked = [row for row in rows if row.mark]
    print(f"{title}: {len(marked)} of {len(rows)} unchanged marked ({len(marked) / len(rows):.1%})")
    for name, chosen in (("steady times", True), ("first calls", False)):
        if apart := sorted(
            math.exp(abs(math.log(r.ratio))) - 1 for r in rows if r.is_steady == chosen
        ):
            within = sum(gap <= 0.0801 for gap in apart)  # asv prints two decimals
            print(
                f"  {name}: {within} of {len(apart)} agree within 8% ({within / len(apart):.1%});"
                f" the median gap is {statistics.median(apart):.1%}, the largest {apart[-1]:.0%}"
            )
    for row in marked:
        print(f"  {row.mark} {row.ratio:.2f} {row.name}")
