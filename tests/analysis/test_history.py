"""Asking for a few points gives what the whole history gives."""

import dataclasses
import random

import pytest
from support.results import BENCHMARK, checked, gap, paired, run_of

from kernelwatch.analysis import history
from kernelwatch.results import runs, store


def figures(points):
    return [
        (
            point.header,
            params,
            cell.value,
            cell.way_measured,
            cell.pairing and cell.pairing.interval,
        )
        for point in points
        for _, params, cell in point.cells()
    ]


@pytest.mark.parametrize("seed", range(5))
def test_chosen_points_have_the_figures_of_the_whole_history(tmp_path, seed):
    draw, ids = random.Random(seed), [digit * 40 for digit in "123456"]
    for id in draw.choices(ids[:4], k=10):
        noisy = paired(draw.uniform(1, 2), fingerprint=draw.choice("aab"), scatter=0.05, draw=draw)
        results = {"a": noisy, "b": draw.choice([noisy, gap("crashed")])}
        machine = draw.choice(["box", "other"])
        store.add(run_of(results, id, machine=machine, unit="seconds"), tmp_path)
    store.add(checked({ids[0]: 1, ids[1]: 2, ids[2]: 1}), tmp_path)
    same = run_of({"a": paired(1)}, ids[3], unit="seconds")
    store.add(dataclasses.replace(same, same={ids[4]: ids[3]}), tmp_path)
    removal = runs.Run(runs.REMOVAL, same.finished + 1, same.setup, {}, (), ((ids[2], BENCHMARK),))
    store.add(removal, tmp_path)

    everything = history.all_points(tmp_path)
    assert ids[4] in [point.id for point in everything]
    for id in ids:
        expected = [point for point in everything if point.id == id]
        assert figures(history.read_points_with_ids(tmp_path, [id[:8]])) == figures(expected)
