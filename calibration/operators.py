"""How often `check --explain` names the operator that was made slower in a training step."""

from __future__ import annotations

import json
import subprocess
import sysconfig
import venv
from pathlib import Path

from calibration import programs
from kernelwatch.errors import UserError

# What a GAT step of PyG's calls, from the dearest to the cheapest.
OPERATORS = [
    "mul",
    "index_select",
    "scatter_add_",
    "gather",
    "index_add_",
    "mm",
    "scatter_reduce_",
    "exp",
    "leaky_relu",
    "_log_softmax",
]
_SCRIPT = Path(__file__).with_name("planted_operator.py.txt")


def run(folder: Path, budget: float) -> None:
    """The two sides are empty environments that see this one's packages."""
    for side in ("before", "after"):
        venv.create(folder / side)
        (site,) = (folder / side).glob("lib/*/site-packages")
        (site / "shared.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "planted.py").write_text(f"OPERATORS = {OPERATORS}\n{_SCRIPT.read_text()}")
    options = [
        "--script=planted.py",
        "-b",
        "track_time",
        f"--budget={budget}",
        "--explain",
        "--json",
    ]
    command = [programs.installed("kernelwatch"), "check", "before", "after"]
    done = subprocess.run([*command, *options], cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):
        raise UserError("The check failed.")
    named = 0
    for case in json.loads(done.stdout)["cases"]:
        planted = "aten::" + case["benchmark"].split(".")[1].removeprefix("bench_")
        first = next((operator["name"] for operator in case["operators"]), "none")
        if first == planted:
            named += 1
        ratio = case["ratio"] or 0
        print(f"{planted}: {case['verdict']}, {ratio:.2f}; named first: {first} {case['note']}")
    print(f"The planted operator was named first in {named} of {len(OPERATORS)}.")
