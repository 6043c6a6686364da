"""The decider, the ablation, a GCN step against PyG, and distance against the bandwidth."""

from __future__ import annotations

import torch

import tunedops
from kernelwatch.measure import accuracy
from kernelwatch.measure.devices import Device
from kernelwatch.measure.record import NoNumber
from kernelwatch.studies import race
from kernelwatch.workloads.checked_calls import CheckedCall
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.dtypes.ceilings import CeilingCase
from kernelwatch.workloads.dtypes.distance import DistanceCase
from kernelwatch.workloads.spmm import reference
from kernelwatch.workloads.spmm.ablation import GRAPHS as GRAPHS_OF_ABLATION
from kernelwatch.workloads.spmm.ablation import VARIANTS, AblationCase
from kernelwatch.workloads.spmm.case import SpmmCalls
from kernelwatch.workloads.spmm.problems import Problem
from kernelwatch.workloads.training import layers
from kernelwatch.workloads.training.case import GRAPHS, TrainingCase

# The decider's rules were not fitted to these. Keep it so.
_HELD_OUT = [
    Problem("uniform", 90_000, 2_700_000, 80),
    Problem("powerlaw", 500_000, 3_000_000, 40),
    Problem("powerlaw", 50_000, 2_000_000, 160),
    Problem("communities", 180_000, 2_500_000, 128),
    Problem("blocks", 400_000, 3_000_000, 10),
    Problem("uniform", 15_000, 600_000, 36),
    Problem("uniform", 350_000, 2_000_000, 192),
    Problem("powerlaw", 130_000, 4_000_000, 8),
    Problem("communities", 280_000, 4_500_000, 50),
    Problem("blocks", 150_000, 1_200_000, 112),
]


def decider(device: Device) -> None:
    race.header("case", "forward: decided / best", "backward: decided / best")
    for problem in _HELD_OUT:
        matrix = problem.inputs(device.name).matrix.coalesced()
        plan = tunedops.plan(matrix.rows, matrix.cols, matrix.shape)
        trials = tunedops.autotune(plan, problem.width, refresh=True)
        race.row(problem.name, *(f"{t.decided_seconds / t.seconds:.2f}" for t in trials))


def ablation(device: Device) -> None:
    race.header("case", "variant", "forward, over the whole's", "with backward")
    for graph, problem in GRAPHS_OF_ABLATION.items():
        inputs = problem.inputs(device.name)
        expected = reference.product(inputs.matrix, inputs.dense)
        cases = [AblationCase(device.name, graph, variant) for variant in VARIANTS]
        steps = {
            c.backend: SpmmCalls(c.preparer()(inputs.matrix), inputs) for c in cases if c.preset
        }
        for step in steps.values():
            step.verify_training(expected)
        forward = race.race(device, {name: step.forward for name, step in steps.items()})
        both = race.race(device, {name: step.forward_backward for name, step in steps.items()})
        for name in list(steps)[1:]:
            race.row(graph, name, *(f"{t[name] / t['everything']:.2f}" for t in (forward, both)))


def training(device: Device) -> None:
    score = race.Score(device, "ours")
    race.header("graph", "GCN step ms", "PyG's fastest path", "ratio", *score.profile_names)
    for graph in GRAPHS:
        ours = TrainingCase(device.name, "gcn", graph, "tunedops_layers").kernel()
        calls = {"ours": _checked(ours).call}
        for path in layers.PYG_PATHS:
            try:
                calls[path] = TrainingCase(device.name, "gcn", graph, path).kernel().call
            except NoNumber as gap:
                print(f"{path}: {gap}")
        times = race.race(device, calls)
        race.row(graph, *score.cells("GCN step", times), *score.profile(calls, times))
    score.summarise()


def distance(device: Device) -> None:
    on_gpu = device.name == "cuda"
    race.header("dtype", "ms", "GB/s", "bandwidth GB/s", "share", *["device alone"] * on_gpu)
    kernels = {limit: CeilingCase(device.name, limit).kernel() for limit in ("copy", "read")}
    for dtype in data.DTYPES:
        kernels["ours"] = _checked(DistanceCase(device.name, "1e8", 2, dtype, "tunedops").kernel())
        times = race.race(device, {name: kernel.call for name, kernel in kernels.items()})
        rates = {name: kernels[name].bytes / seconds / 1e9 for name, seconds in times.items()}
        rate, ceiling = rates.pop("ours"), max(rates.values())
        shares = [rate / ceiling]
        if on_gpu:
            alone = {n: k.bytes / race.on_device(k.call, times[n]) for n, k in kernels.items()}
            shares.append(alone.pop("ours") / max(alone.values()))
        cells = (race.ms(times["ours"]), f"{rate:.0f}", f"{ceiling:.0f}")
        race.row(dtype, *cells, *(f"{share:.0%}" for share in shares))


def _checked(kernel: CheckedCall) -> CheckedCall:
    assert kernel.expected
    accuracy.verify("the result", torch.as_tensor(kernel.call()), kernel.expected(), kernel.limit)
    return kernel
