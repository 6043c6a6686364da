import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunedops
from tunedops.tuning import autotune, decider, schedule

CPU, GPU = torch.device("cpu"), torch.device("cuda")


def skewed_plan(device="cpu"):
    torch.manual_seed(0)
    return tunedops.plan(*(2000 * torch.rand(2, 60_000, device=device) ** 4).long(), (2000, 2000))


def test_the_profile():
    plan = tunedops.plan(torch.tensor([0, 0, 0, 1]), torch.tensor([0, 1, 2, 3]), (2, 4))
    assert plan.profile == tunedops.Profile(2, 4, 4, 3, skew=0.5, span=0.25)
    assert "2 rows of 2.0 nonzeros on average and 3 at most" in str(plan.explain(8))
    assert plan.transposed().shape == (4, 2)
    crossed = tunedops.plan(torch.tensor([0, 1]), torch.tensor([1, 0]), (2, 2))
    assert crossed.transposed().profile.column_major and not crossed.profile.column_major


def test_choices_follow_the_input():
    def config(device, width, dtype=torch.float32, skew=0.1, span=0.3, sddmm=False):
        profile = tunedops.Profile(10**5, 10**5, 10**7, 1000, skew, span, column_major=sddmm)
        return decider.decide(profile, width, dtype, device, sddmm).config

    assert [config(GPU, width).vector for width in (7, 6, 8)] == [1, 2, 4]
    assert config(GPU, 8, torch.float16).vector == 8
    assert config(GPU, 8).lanes < config(GPU, 64).lanes < config(GPU, 1024, sddmm=True).lanes == 32
    assert [config(GPU, width).columns for width in (7, 41, 64, 1024)] == [0, 48, 0, 64]
    sparser = tunedops.Profile(10**5, 10**5, 10**6, 1000, 0.1, 0.3)
    assert [decider.decide(sparser, w, torch.float32, GPU).config.tile for w in (64, 250, 256)] == [
        0,
        0,
        32,
    ]
    assert config(GPU, 41, sddmm=True).columns == config(GPU, 1024, span=0.001).columns == 0
    assert config(GPU, 64, sddmm=True).lanes == 8 < config(GPU, 30, sddmm=True).lanes
    scattered, local = config(GPU, 64, skew=5), config(GPU, 64, skew=5, span=0.01)
    assert scattered.sort_rows and local.sort_rows and local.window > 0 == scattered.window
    assert not config(GPU, 16, span=0.01, sddmm=True).sort_rows
    assert config(GPU, 16, sddmm=True).panels > 1 == config(GPU, 16).panels
    assert config(GPU, 4096, sddmm=True).panels == 1  # each would rewrite 1.6 GB of output
    assert config(CPU, 128).panels > 1 == config(CPU, 128, span=0.001).panels
    assert config(CPU, 8, sddmm=True).panels > 1 == config(CPU, 8).panels
    assert config(CPU, 8, sddmm=True).prefetch > 0 == config(CPU, 8).prefetch


def test_a_few_long_rows_get_a_block_each_and_many_do_not():
    def group(height):
        profile = tunedops.Profile(height, height, 50 * height, 80, 0.1, 0.3)
        return decider.decide(profile, 64, torch.float32, GPU).config.group

    assert group(2000) < 50 < group(50_000)


def test_only_long_rows_are_split_and_their_scratch_is_bounded():
    layout = skewed_plan()._rows.layout
    config = tunedops.Config(group=8, vector=4)
    (sweep,) = schedule.schedule(layout, config, torch.float32, piece=8).sweeps
    lengths = sweep.tasks[:, 2] - sweep.tasks[:, 1]
    assert lengths.sum() == 60_000 and lengths[sweep.pieces :].max() <= 8
    assert lengths.max() < layout.profile.longest
    assert 0 < sweep.slots <= 0.04 * 2000


def test_a_window_keeps_light_rows_among_their_neighbours_and_heavy_ones_first():
    degrees = torch.tensor([1, 3, 2, 0, 2, 5, 90, 4, 1, 60])
    rows = torch.repeat_interleave(degrees)
    layout = tunedops.plan(rows, torch.zeros_like(rows), (10, 1))._rows.layout
    config = tunedops.Config(group=128, vector=4, sort_rows=True, window=4)
    (sweep,) = schedule.schedule(layout, config, torch.float32, piece=128).sweeps
    assert sweep.tasks[:, 0].tolist() == [6, 9, 1, 2, 0, 3, 5, 7, 4, 8]


@given(
    height=st.integers(0, 2**31 - 2),
    entries=st.integers(0, 2**31 - 1),
    width=st.integers(0, 5000),
    dtype=st.sampled_from([torch.float16, torch.float32, torch.float64]),
    span=st.floats(0, 1),
    sddmm=st.booleans(),
)
def test_every_gpu_decision_is_explained_and_searched_once(
    height, entries, width, dtype, span, sddmm
):
    profile = tunedops.Profile(height, height, entries, entries, 2.0, span, column_major=sddmm)
    decision = decider.decide(profile, width, dtype, GPU, sddmm)
    for field in ("vector", "lanes", "unroll", "group", "sort_rows", "window", "panels"):
        assert f"{field} {getattr(decision.config, field)}" in str(decision)
    searched = list(decider.candidates(decision.config, max(width, 1), dtype, on_gpu=True))
    assert searched[0] == decision.config and len(set(searched)) == len(searched)


def test_a_bad_option_is_refused():
    with pytest.raises(ValueError, match="lanes must be in"):
        skewed_plan().with_options(lanes=3)
    with pytest.raises(TypeError, match="lane"):
        skewed_plan().with_options(lane=4)


def test_autotuning_is_adopted_and_cached_on_disk(device, tmp_path, monkeypatch):
    plan, dense = skewed_plan(device), torch.randn(2000, 4, device=device)
    expected = tunedops.spmm(plan, None, dense)
    monkeypatch.setenv("TUNEDOPS_CACHE", str(tmp_path))
    trials = tunedops.autotune(plan, 4)
    assert plan.explain(4).config == trials[0].config and "autotune" in str(plan.explain(4))
    assert plan.explain(4, backward=True).config == trials[1].config
    torch.testing.assert_close(tunedops.spmm(plan, None, dense), expected, rtol=1e-4, atol=1e-2)

    searches = []
    monkeypatch.setattr(autotune, "_search", lambda *_: searches.append(1) or trials[0])
    assert (tunedops.autotune(skewed_plan(device), 4), searches) == (trials, [])
    next(tmp_path.glob("tuned-*")).write_text("{damaged")
    tunedops.autotune(plan, 4)
    assert searches == [1]
