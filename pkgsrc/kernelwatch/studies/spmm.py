"""tunedops against the fastest peer of each case."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

import tunedops
from kernelwatch.measure import accuracy, compat
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.record import NoNumber
from kernelwatch.studies import race
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.case import SpmmCalls
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import Inputs, Problem

_BOTH = [
    *(Problem("uniform", 60_000, edges, 200) for edges in (50_000, 500_000, 5_000_000)),
    Problem("powerlaw", 400_000, 5_000_000, 16),
]
TABLES = {
    "cpu": [*_BOTH, Problem("powerlaw", 100_000, 2_000_000, 64)],
    "cuda": [
        *_BOTH,
        Problem("powerlaw", 233_000, 20_000_000, 64),
        Problem("powerlaw", 2_400_000, 60_000_000, 128),
    ],
}
# Nodes and width. The decider was not fitted to the last three.
_WIDE = [
    (233_000, 41),
    (233_000, 128),
    (233_000, 602),
    (233_000, 256),
    (150_000, 75),
    (400_000, 330),
]
_WIDE_EDGES = {"cpu": 2_000_000, "cuda": 100_000_000}
_FILE_WIDTH = 64
_TEMPORARY_LIMIT = 1e9  # a peer whose temporaries pass this is far from the fastest


def run(device: Device, files: Sequence[Path]) -> None:
    if files:
        _compare(device, ((path.stem, _from_file(path, device.name)) for path in files))
        return
    problems = TABLES[device.name]
    with ThreadPoolExecutor() as pool:
        drawn = list(pool.map(lambda problem: problem.inputs(device.name), problems))
    _compare(device, zip((problem.name for problem in problems), drawn))


def wide(device: Device) -> None:
    """Forward on long rows, against torch's int32 CSR, which on a GPU is cuSPARSE."""
    score = race.Score(device, "tunedops")
    race.header("nodes, edges, width", "tunedops ms", "torch ms", "ratio")
    for nodes, width in _WIDE:
        torch.manual_seed(0)
        drawn = nodes * torch.rand(2, _WIDE_EDGES[device.name], device=device.name) ** 2
        rows, cols = torch.randperm(nodes, device=device.name)[drawn.long().clamp(max=nodes - 1)]
        keys = (rows * nodes + cols).unique()
        calls = _forward_calls(keys // nodes, keys % nodes, nodes, width)
        accuracy.verify("the output", calls["tunedops"](), calls["CSR"]().double(), 1e-4)
        name = f"{nodes:,}, {len(keys):,}, {width}"
        race.row(name, *score.cells("forward", race.race(device, calls)))
    score.summarise()


def _forward_calls(
    rows: Tensor, cols: Tensor, nodes: int, width: int
) -> dict[str, Callable[[], Tensor]]:
    values, dense = (torch.randn(size, device=rows.device) for size in [rows.shape, (nodes, width)])
    offsets = torch._convert_indices_from_coo_to_csr(rows, nodes, out_int32=True)
    csr = torch.sparse_csr_tensor(offsets, cols.int(), values, (nodes, nodes))
    plan = tunedops.plan(rows, cols, (nodes, nodes))
    return {"tunedops": lambda: tunedops.spmm(plan, values, dense), "CSR": lambda: csr @ dense}


def _from_file(path: Path, device: str) -> Inputs:
    rows, cols = torch.from_numpy(np.load(path)).long().to(device)
    nodes = int(max(rows.max(), cols.max())) + 1
    torch.manual_seed(0)
    dense, grad_output = (torch.randn(nodes, _FILE_WIDTH, device=device) for _ in range(2))
    values = torch.randn(len(rows), device=device)
    return Inputs(Matrix(rows, cols, values, (nodes, nodes)), dense, grad_output)


def _compare(device: Device, cases: Iterable[tuple[str, Inputs]]) -> None:
    score, on_gpu = race.Score(device, "tunedops"), device.name == "cuda"
    race.header(
        *("case", "forward ms", "fastest peer", "ratio", "with backward ms", "fastest peer"),
        *("ratio", "extra memory", "plan ms", "plan MB", "calls to pay off"),
        *score.profile_names,
        *["a step of 2y, one row"] * on_gpu,
    )
    for name, inputs in cases:
        forward, training = _contenders(inputs)
        times = race.race(device, {backend: step.forward for backend, step in forward.items()})
        cells = score.cells("forward", times)
        calls: dict[str, Call] = {key: step.forward_backward for key, step in training.items()}
        times = race.race(device, calls)
        cells += score.cells("forward+backward", times)
        profile = score.profile(calls, times)
        if on_gpu:
            profile.append(race.ms(_least_step(device, inputs)))
        ours = times.pop("tunedops")
        saved = min(times.values()) - ours
        seconds, size = _plan_cost(device, inputs)
        pays = math.ceil(seconds / saved) if saved > 0 else "never"
        extra = _extra_memory(device, training["tunedops"])
        race.row(
            name, *cells, f"{extra:.1%}", race.ms(seconds), f"{size / 1e6:.1f}", pays, *profile
        )
    score.summarise()


def _least_step(device: Device, inputs: Inputs) -> float:
    """What autograd costs for any operator."""
    leaf, grad_output = inputs.dense[:1].clone().requires_grad_(), inputs.dense[:1]

    def least() -> None:
        (leaf * 2).backward(grad_output)
        leaf.grad = None

    return race.race(device, {"": least})[""]


def _contenders(inputs: Inputs) -> tuple[dict[str, SpmmCalls], dict[str, SpmmCalls]]:
    """The checked steps of every backend that is installed and stands a chance."""
    matrix = inputs.matrix
    square = {"torch_coo", "torch_csr", "pyg"} if inputs.dense.is_cuda else {"torch_coo"}
    expected = reference.product(matrix, inputs.dense)
    forward, training = {}, {}
    for name in backends.NAMES:
        gathered = 4 * len(matrix.values) * inputs.dense.shape[1]
        if name == "torch_sparse_spmm" and gathered > _TEMPORARY_LIMIT:
            continue
        try:
            step = SpmmCalls(backends.load(name)(matrix), inputs)
            out = step.forward()
        except (NoNumber, NotImplementedError) as gap:
            if name == "tunedops" or not compat.explain(gap).outcome.skipped:
                raise
            continue
        accuracy.verify(f"{name}'s output", out, expected, 1e-4)
        forward[name] = step
        if name not in square or 4 * math.prod(matrix.shape) <= _TEMPORARY_LIMIT:
            training[name] = step
    training["tunedops"].verify_training(expected)
    return forward, training


def _plan_cost(device: Device, inputs: Inputs) -> tuple[float, int]:
    """From unsorted edges, with both schedules: a first step less a later one."""
    matrix = inputs.matrix
    values, dense = (tensor.detach().requires_grad_() for tensor in (matrix.values, inputs.dense))
    plans: list[tunedops.Plan] = []

    def step() -> None:
        if not plans:
            plans.append(tunedops.plan(matrix.rows, matrix.cols, matrix.shape))
        torch.autograd.grad(
            tunedops.spmm(plans[0], values, dense), (values, dense), inputs.grad_output
        )

    return max(device.seconds(step) - device.seconds(step), 0), plans[0].nbytes


def _extra_memory(device: Device, step: SpmmCalls) -> float:
    needed = sum(t.numel() * t.element_size() for t in step.forward_backward() if t is not None)
    return max(device.peak(step.forward_backward) / needed - 1, 0)
