"""The cache makes reading quicker, and never changes what is read."""

import dataclasses
import os
import random

import pytest
from support.results import BENCHMARK, checked, gap, number, paired, run_of

from kernelwatch.analysis import history, judge
from kernelwatch.results import cache as kept
from kernelwatch.results import runs, store
from kernelwatch.results.quantities import Thresholds
from kernelwatch.system import files

IDS = [digit * 40 for digit in "123"]


@pytest.fixture
def results(tmp_path, cache):
    folder, draw = tmp_path / "results", random.Random(0)
    for seconds, id in enumerate(IDS, 1):
        cases = {
            "a": paired(seconds, scatter=0.05, draw=draw),
            "b": gap("crashed", "at 0pen5esame"),
        }
        store.add(run_of(cases, id, unit="seconds"), folder)
    store.add(checked({IDS[0]: 1, IDS[2]: 3}, scatter=0.05, draw=draw), folder)
    return folder


def told(points):
    """Of each point against the first."""
    return [
        (point.header, row.unit, row.judged.values, row.judged.interval, row.judged.reason)
        for point in points
        for row in judge.compare_points(points[0], point, Thresholds())
    ]


def without_the_cache(results, ids=None):
    return told(history.points_of(store.read(results), store.definitions(results), ids))


def entries(cache):
    return sorted(cache.glob("histories/*"))


@pytest.mark.parametrize(("first", "then"), [(None, None), (None, IDS[1:]), (IDS[1:], IDS[1:])])
def test_a_later_command_decodes_no_run_and_says_the_same(results, monkeypatch, first, then):
    expected, before = without_the_cache(results, then), sorted(results.rglob("*"))
    history.read(results, ids=first)
    monkeypatch.delattr(runs, "decode_file")
    found = history.read(results, ids=then)
    assert told(found.points) == expected and found.lengths == {("box", "kernelwatch-py3"): 3}
    assert sorted(results.rglob("*")) == before


def test_a_few_points_are_not_taken_for_others_or_for_all(results):
    for ids in (IDS[:2], IDS[1:], None):
        assert told(history.read(results, ids=ids).points) == without_the_cache(results, ids)


def add_a_run(results, monkeypatch):
    store.add(run_of({"a": paired(9)}, IDS[1], unit="seconds"), results)


def delete_a_run(results, monkeypatch):
    next(store.paths(results)).unlink()


def define_the_order_of_cases(results, monkeypatch):
    files.write_json(results / "benchmarks.json", {BENCHMARK: {"params": [["b", "a"]]}})


def make_a_word_secret(results, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "0pen5esame")


@pytest.mark.parametrize(
    "change", [add_a_run, delete_a_run, define_the_order_of_cases, make_a_word_secret]
)
def test_a_change_shows_at_once(results, monkeypatch, change):
    before = told(history.all_points(results))
    change(results, monkeypatch)
    assert told(history.all_points(results)) == without_the_cache(results) != before


def test_other_source_code_finds_nothing(results, monkeypatch):
    state = kept.state_of(results, None)
    monkeypatch.setattr(files, "digest", lambda folder: "edited")
    assert kept.state_of(results, None) != state


def test_an_edit_that_keeps_size_and_time_is_named_by_every_command(results, capsys):
    history.all_points(results)
    path = next(store.paths(results))
    was = path.stat()
    path.write_bytes(path.read_bytes().replace(b"crashed", b"crushed"))
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    for _ in range(2):
        history.all_points(results)
        assert path.name in capsys.readouterr().err


def test_a_run_that_arrives_during_the_reading_is_not_kept_as_the_earlier_state(
    results, monkeypatch
):
    expected, evidence = without_the_cache(results), store.evidence
    late = dataclasses.replace(run_of({"c": number(1)}, IDS[0]), finished=1)

    def after_another_command(*arguments, **options):
        store.add(late, results)
        return evidence(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(store, "evidence", after_another_command)
        history.all_points(results)
    runs.path_of(late, results).unlink()
    assert told(history.all_points(results)) == expected


def test_a_damaged_entry_is_made_again(results, cache):
    expected, draw = told(history.all_points(results)), random.Random(0)
    (entry,) = entries(cache)
    whole = entry.read_bytes()
    for at in [0, *draw.sample(range(len(whole)), 5)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            entry.write_bytes(damaged)
            assert told(history.all_points(results)) == expected
            assert entry.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_is_passed_over_in_silence(results, cache, capsys):
    cache.write_text("a file, where its folder should be")
    assert told(history.all_points(results)) == without_the_cache(results)
    assert capsys.readouterr().err == ""


def test_the_entries_that_were_used_longest_ago_make_room(cache, monkeypatch):
    monkeypatch.setattr(kept, "_MOST_BYTES", 2500)
    for key in "ab":
        kept.keep(key, bytes(1000))
    for entry in entries(cache):
        os.utime(entry, (0, 0))
    kept.load("a")
    kept.keep("c", bytes(1000))
    assert [key for key in "abc" if kept.load(key)] == ["a", "c"]
