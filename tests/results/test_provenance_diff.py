import pytest

from kernelwatch.results import provenance_diff

OLD = {"torch": "2.2.1", "numpy": "1.26.4", "dgl": "2.1.0", "python": "3.11.7", "blas": "MKL 1"}
NEW = {"torch": "2.5.1", "numpy": "2.1.3", "dgl": "1.1.3", "python": "3.11.9", "blas": "MKL 2"}


def test_every_package_but_the_axis_own_is_listed():
    assert provenance_diff.differences(OLD, NEW, "releases") == [
        "DGL 2.1.0 → 1.1.3",
        "NumPy 1.26.4 → 2.1.3",
    ]
    assert provenance_diff.differences(OLD, OLD | {"dgl": "1.0.4"}, "dgl") == []


def test_a_held_version_runs_beside_both_torches():
    assert provenance_diff.holds(OLD, NEW) == ["dgl==1.1.3", "numpy==1.26.4"]
    assert provenance_diff.holds(NEW, OLD) == ["dgl==1.1.3", "numpy==1.26.4"]
    assert provenance_diff.holds(OLD, OLD | {"dgl": "1.1.3", "numpy": "1.24.0"}) == [
        "numpy==1.26.4"
    ]


@pytest.mark.parametrize(
    ("before", "after", "listed"),
    [
        ({"torch_sparse": "0.6.18+pt22"}, {"torch_sparse": "0.6.18+pt25"}, []),
        ({"torch_scatter": "2.1.2"}, {}, ["torch-scatter 2.1.2 → none"]),
        ({"dgl": "1.1.3"}, {}, []),  # its import failed, which says nothing of its version
    ],
)
def test_a_compiled_helper_counts_by_its_presence_and_not_by_its_build(before, after, listed):
    assert provenance_diff.differences(before, after, "releases") == listed
