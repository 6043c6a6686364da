"""How often `check --explain` names the operator that was made slower in a training step."""

from __future__ import annotations

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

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
# The later side's kernel spins after its work, for a fifth of the step's time in all.
_SCRIPT = """
import functools, os, sys, time, timeit
import torch
from torch_geometric.nn import GAT

def _step_with_slow(operator):
    model, x = GAT(64, 64, num_layers=2, out_channels=8, heads=4), torch.randn(2_000, 64)
    edge_index, labels = torch.randint(2_000, (2, 16_000)), torch.randint(8, (2_000,))
    optimizer, calls, delay = torch.optim.Adam(model.parameters()), [0], [0.0]

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edge_index), labels).backward()
        optimizer.step()

    def slow(keys, *arguments, **options):
        out, end = kernel.call_boxed(keys, *arguments, **options), time.perf_counter() + delay[0]
        calls[0] += 1
        while time.perf_counter() < end:
            pass
        return out

    overload = operator + {"mul": ".Tensor", "scatter_reduce_": ".two"}.get(operator, "")
    kernel = torch.library.get_kernel(f"aten::{overload}", "CPU")
    step.library = torch.library.Library("aten", "IMPL")
    step.library.impl(overload, slow, "CPU", with_keyset=True)
    seconds = min(timeit.repeat(step, number=1, repeat=4))
    if os.path.basename(sys.prefix) == "after":
        delay[0] = 0.2 * seconds / (calls[0] / 4)
    return step

for _name in OPERATORS:
    globals()[f"bench_{_name}"] = functools.partial(_step_with_slow, _name)
"""


def run(folder: Path, budget: float) -> None:
    for side in ("before", "after"):
        venv.create(folder / side)
        (site,) = (folder / side).glob("lib/*/site-packages")
        (site / "shared.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "planted.py").write_text(f"OPERATORS = {OPERATORS}{_SCRIPT}")
    options = [
        "--script=planted.py",
        "-b",
        "track_time",
        f"--budget={budget}",
        "--explain",
        "--json",
    ]
    command = [str(Path(sys.executable).with_name("kernelwatch")), "check", "before", "after"]
    done = subprocess.run([*command, *options], cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):
        raise UserError("The check failed.")
    named = 0
    for case in json.loads(done.stdout)["cases"]:
        planted = "aten::" + case["benchmark"].split(".")[1].removeprefix("bench_")
        first = next((operator["name"] for operator in case["operators"]), "none")
        named += first == planted
        ratio = case["ratio"] or 0
        print(f"{planted}: {case['verdict']}, {ratio:.2f}; named first: {first} {case['note']}")
    print(f"The planted operator was named first in {named} of {len(OPERATORS)}.")
