import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import add_package

from kernelwatch.jobs import cures
from kernelwatch.jobs.differences import Differences, SeenEnvironment
from kernelwatch.results.verdicts import Comparison, Verdict
from kernelwatch.watcher.messages import Setting


def searched(count, is_cured):
    tried = set()

    def cures_it(chosen):
        tried.add(frozenset(chosen))
        return is_cured(set(chosen))

    return cures.fewest_that_cure(range(count), cures_it), len(tried)


@pytest.mark.parametrize("culprit", range(30))
def test_one_culprit_among_thirty_takes_six_comparisons(culprit):
    found, comparisons = searched(30, lambda chosen: culprit in chosen)
    assert found == [culprit] and comparisons <= 6


@given(st.sets(st.integers(0, 19), min_size=1, max_size=4))
def test_every_culprit_is_found_and_nothing_else(culprits):
    assert set(searched(20, lambda chosen: culprits <= chosen)[0]) == culprits


def test_nothing_is_blamed_if_nothing_cures():
    assert searched(7, lambda _: False)[0] is None and searched(0, lambda _: True) == (None, 0)


def row(verdict, ratio=None, name="train.track_time"):
    return Comparison(name, (), "1", "seconds", Verdict(verdict), 2, ratio=ratio)


@pytest.mark.parametrize(
    ("regression", "rows", "is_cured"),
    [
        (row("slower", 4), [row("same", 1)], True),
        (row("slower", 4), [row("slower", 2)], False),
        (row("slower", 20), [row("slower", 1.1)], True),
        (row("slower", 1.3), [row("inconclusive", 1.25)], False),
        (row("slower", 4), [row("broken")], False),
        (row("slower", 4), [], False),
        (row("broken"), [row("slower", 2)], True),
        (row("slower", name="train.track_held_memory"), [row("same", 1)], True),
        (row("slower", name="train.track_held_memory"), [row("broken")], False),
    ],
)
def test_what_counts_as_a_cure(regression, rows, is_cured):
    assert cures.is_cured(regression, rows) == is_cured


class Suspect(str):
    undoing = property(str)


def search(tmp_path, rows_with):
    sides = Differences(seen(tmp_path / "old", {}), seen(tmp_path / "new", {}))
    found = cures.CureSearch(sides, [Suspect(name) for name in "abcd"], rows_with)
    return found.cures_for([row("slower", 4)])[0]


def test_a_change_that_does_not_show_again_is_blamed_on_nothing(tmp_path):
    cure = search(tmp_path, lambda _: [row("same", 1)])
    assert (cure.changes, cure.is_repeatable) == ((), False)


@pytest.mark.parametrize(("culprit", "breaking"), [("a", ""), ("c", "a")])
def test_a_suspect_that_breaks_its_mixtures_hides_no_other(tmp_path, culprit, breaking):
    def rows_with(undone):
        if breaking in undone:
            return [row("broken")]
        return [row("same", 1) if culprit in undone else row("slower", 4)]

    assert search(tmp_path, rows_with).changes == (culprit,)


def seen(site, packages, python="3.11.7", settings=()):
    site.mkdir()
    for name, (version, *requires) in packages.items():
        add_package(site, name, version, requires=requires)
    imported = {name: str(site) for name in packages if name != "unused"}
    by_name = {setting.name: setting for setting in settings}
    return SeenEnvironment({"python": python}, [str(site)], imported, by_name)


def test_packages_move_with_those_that_need_them(tmp_path):
    old = {"base": ("1.0",), "top": ("1.0", "base<2"), "unused": ("1.0",), "same": ("1.0",)}
    new = {"base": ("2.0",), "top": ("2.0", "base>=2", "extra"), "extra": ("1.0",)}
    new |= {"unused": ("2.0",), "same": ("1.0",)}
    found = Differences(seen(tmp_path / "old", old), seen(tmp_path / "new", new))
    base, top, extra = found.movable()
    assert [one.undoing for one in (base, top)] == ["base==1.0", "top==1.0"]
    assert found.companions([base]) == [top] and found.companions([extra]) == [top, base]
    moves, installed = found.moves([extra])
    assert moves.module_folders == dict.fromkeys(["top", "base"], str(tmp_path / "old"))
    assert (moves.hidden_modules, installed) == (["extra"], [])
    was, now = found.provenances()
    assert (was["extra"], now["extra"], was["same"]) == ("none", "1.0", "1.0")
    assert "unused" not in was


def test_two_builds_of_one_version_differ(tmp_path):
    sides = [seen(tmp_path / name, {}) for name in ("old", "new")]
    for name, side in zip(("old", "new"), sides, strict=True):
        add_package(tmp_path / name, "built", "1.0", code=f"# {name}")
        side.imported["built"] = str(tmp_path / name)
    (difference,) = Differences(*sides).movable()
    assert difference.undoing == "the other side's build of built 1.0"


def test_compiled_packages_are_not_borrowed_from_another_python(tmp_path):
    old = seen(tmp_path / "old", {"numpy": ("1.0",), "torch": ("1.0",)}, python="3.10.1")
    new = seen(tmp_path / "new", {"numpy": ("2.0",), "torch": ("2.0",)})
    for name in ("numpy", "torch"):
        with (tmp_path / f"old/{name}-1.0.dist-info/RECORD").open("a") as record:
            record.write(f"{name}/_core.cpython-310.so,sha256=a,1\n")
    found = Differences(old, new)
    moves, (installed,) = found.moves(found.movable())
    assert (moves.module_folders, installed.requirement) == ({}, "numpy==1.0")
    assert found.unmovable() == ["torch 1.0 → 2.0", "Python 3.10.1 → 3.11.7"]


def test_an_extension_that_pyg_could_not_load_is_noticed(tmp_path):
    def side(name, value):
        use = Setting("PyG's use of torch-scatter", value, extension="torch_scatter")
        return seen(tmp_path / name, {"torch_scatter": ("2.1",)}, settings=[use])

    old, new = side("old", "on"), side("new", "off")
    assert (old.unloaded_extensions(), new.unloaded_extensions()) == ([], ["torch-scatter"])
    assert Differences(old, new).unmovable() == ["PyG's use of torch-scatter on → off"]
