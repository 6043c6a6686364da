import re

import pytest
from support import fresh
from support.cases import OlderTorchGraph, SkippedReplay
from support.projects import ROOT

from kernelwatch.analysis import derived
from kernelwatch.analysis.history import all_points
from kernelwatch.measure.record import Outcome
from kernelwatch.workloads.launches.case import GraphCase, StreamCase

SOME = ["diamond", "chain-k5-n8", "fanout-k100-n16384", "spmm-torch_composed", "spmm-tunedops"]


def assert_is_the_diamond(dot):
    labels = re.findall(r'"(\w+_node_\d+)"\[[^]]*?label="([^"]*)"', dot)
    names = {
        node: re.search(r"set_start|raise_[abc]|add_up|HOST", text)[0] for node, text in labels
    }
    edges = [(names[a], names[b]) for a, b in re.findall(r'"(\w+)" -> "(\w+)"', dot)]
    sides = ["raise_a", "raise_b", "raise_c"]
    assert sorted(names.values()) == ["HOST", "add_up", *sides, "set_start"]
    expected = [("set_start", side) for side in sides] + [(side, "add_up") for side in sides]
    assert sorted(edges) == sorted([*expected, ("add_up", "HOST")])


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [StreamCase, GraphCase])
@pytest.mark.parametrize("work", SOME)
def test_every_replay_is_right_and_every_metric_is_given(mode, work):
    readings = fresh.measure(mode("cuda", work), KERNELWATCH_ONE_SAMPLE="")
    assert fresh.outcomes(readings) == {("ok", "")}
    assert readings["relative_error"].value <= (1e-6 if "spmm" in work else 0)
    assert readings["host_time"].value < readings["time"].value
    if "spmm" in work:  # an output and Y's gradient, which a graph holds and a stream allocates
        assert readings["graph_memory" if mode is GraphCase else "peak_memory"].value > 2.56e6
    if (mode, work) == (GraphCase, "diamond"):
        assert_is_the_diamond(readings["definition_time"].details["dot"])


@pytest.mark.gpu
@pytest.mark.parametrize("work", SOME[:2] + SOME[-1:])
def test_one_bad_replay_is_noticed(work):
    assert fresh.measure(SkippedReplay("cuda", work))["time"].outcome is Outcome.WRONG


@pytest.mark.gpu
def test_a_torch_that_instantiates_on_capture_still_gets_its_launches_timed():
    readings = fresh.measure(OlderTorchGraph("cuda", "chain-k5-n8"))
    gaps = {name for name, reading in readings.items() if reading.outcome is not Outcome.OK}
    assert gaps == {"definition_time", "instantiation_time"}


@pytest.mark.parametrize("mode", [StreamCase, GraphCase])
def test_nothing_imitates_a_gpu(mode):
    readings = fresh.measure(mode("cuda", "diamond"), CUDA_VISIBLE_DEVICES="")
    assert fresh.outcomes(readings) == {("unsupported", "no CUDA device")}


def test_the_committed_diamond_is_the_diamond():
    cards = (folder.name for folder in ROOT.glob("results/*-h100-*"))
    stored = (point for machine in cards for point in all_points(ROOT / "results", machine))
    (dot,) = set(filter(None, map(derived.diamond_dot, stored)))
    assert_is_the_diamond(dot)
