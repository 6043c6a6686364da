"""tunedops.DataLoader gives PyG's batches, in PyG's order."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset, WeightedRandomSampler
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader as PyGLoader

import tunedops


def edges(sources, targets, count):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def molecule(nodes=None, count=None):
    nodes = nodes or int(torch.randint(1, 9, ()))
    count = int(torch.randint(12, ())) if count is None else count
    x, bonds = torch.randn(nodes, 3), torch.randint(4, (count, 2))
    return Data(x, edges(nodes, nodes, count), bonds, y=torch.randn(1, 2))


def with_odd_attributes():
    graph = molecule()
    nodes = graph.num_nodes
    graph.update(
        {"smiles": "C" * nodes, "label": nodes, "mass": nodes / 3, "is_odd": nodes % 2 > 0}
    )
    graph.update({"names": ["a"] * nodes, "array": np.arange(nodes), "energy": torch.randn(())})
    graph.update({"root_index": 0, "face": torch.randint(nodes, (3, 4)), "num_nodes": nodes})
    graph.small_index = torch.randint(nodes, (nodes,), dtype=torch.int32)
    return graph


def heterogeneous():
    graph, (atoms, rings) = HeteroData(), torch.randint(1, 6, (2,)).tolist()
    graph["atom"].x, graph["ring"].num_nodes, graph.y = torch.randn(atoms, 2), rings, torch.randn(1)
    graph["ring"].kind = torch.randint(3, (rings,))
    graph["atom", "in", "ring"].edge_index = edges(atoms, rings, atoms + 1)
    graph["atom", "to", "atom"].edge_index = edges(atoms, atoms, rings)
    graph["atom", "to", "atom"].edge_attr = torch.randn(rings, 2)
    return graph


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[len(self.x_s)], [len(self.x_t)]])
        return 5 if key == "token" else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"image": None, "wide": 1}.get(key, super().__cat_dim__(key, value, *args, **kwargs))


def pair():
    sources, targets = torch.randint(1, 6, (2,)).tolist()
    graph = Pair(x_s=torch.randn(sources, 2), x_t=torch.randn(targets, 2), num_nodes=sources)
    graph.edge_index, graph.token = edges(sources, targets, 4), torch.randint(5, (targets, 2))
    graph.image, graph.wide = torch.randn(2, 3), torch.randn(2, sources, 3)
    return graph


class InMemory(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


def comparable(value):
    if isinstance(value, torch.Tensor):
        dense = value.to_dense()
        return (value.dtype, value.device.type, value.shape, value.is_sparse, dense.tolist())
    if isinstance(value, (Data, HeteroData)):
        stores = [(store._key, list(store.items())) for store in value.stores]
        private = [value._slice_dict, value._inc_dict] if isinstance(value, Batch) else []
        private += [getattr(store, "_num_nodes", None) for store in value.stores]
        return type(value), comparable(stores), comparable(private)
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [comparable(item) for item in value]
    return value


def assert_same_epochs(ours, theirs, device):
    assert len(ours) == len(theirs) and ours.dataset is theirs.dataset
    torch.manual_seed(1)
    found, draw = [*ours, *ours], torch.rand(1)
    torch.manual_seed(1)
    expected = [batch.to(device) for batch in (*theirs, *theirs)]
    assert comparable(found) == comparable(expected)
    assert draw == torch.rand(1)
    assert comparable(found[0].cpu().to_data_list()) == comparable(expected[0].cpu().to_data_list())


def checked_loader(dataset, device, **options):
    options = {"batch_size": 4, "shuffle": True, **options}
    ours = tunedops.DataLoader(dataset, device=device, **options)
    assert_same_epochs(ours, PyGLoader(dataset, **options), device)
    return ours


pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer")


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (molecule, {}),
        (molecule, {"shuffle": False, "drop_last": True}),
        (molecule, {"batch_size": 1}),
        (molecule, {"follow_batch": ["edge_attr", "y"], "exclude_keys": ["x"]}),
        (molecule, {"shuffle": False, "sampler": WeightedRandomSampler([1.0] * 11, 9)}),
        (with_odd_attributes, {"follow_batch": ["smiles", "label"]}),
        (heterogeneous, {"follow_batch": ["edge_attr"]}),
        (pair, {"follow_batch": ["x_s", "x_t"]}),
    ],
)
def test_batches_are_gathered_and_equal_pygs(make, options, device):
    assert checked_loader([make() for _ in range(11)], device, **options).fallback_reason() is None


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5)), min_size=1), st.integers(1, 6))
def test_graphs_of_any_sizes(sizes, batch_size):
    checked_loader([molecule(*size) for size in sizes], "cpu", batch_size=batch_size)


def test_an_epoch_of_several_groups_of_batches(device):
    checked_loader([molecule() for _ in range(75)], device, batch_size=2)


def test_parts_of_a_data_set_in_memory_are_gathered(device):
    dataset = InMemory([molecule() for _ in range(12)])
    for part in (dataset, dataset.shuffle()[:7], Subset(dataset, [5, 1, 1, 8, 2])):
        assert checked_loader(part, device).fallback_reason() is None


def jittered(graph):
    graph.x = graph.x + torch.randn_like(graph.x)
    return graph


class Augmented(InMemory):
    def get(self, position):
        return jittered(super().get(position))


def each_with(key, make):
    return lambda graphs: [graph.update({key: make(n)}) for n, graph in enumerate(graphs)]


@pytest.mark.parametrize(
    ("dataset_of", "reason"),
    [
        (lambda graphs: InMemory(graphs, jittered), "has a transform"),
        (lambda graphs: Subset(Augmented(graphs), range(6)), "its own `get`"),
        (each_with("extra", lambda _: {"a": torch.ones(2)}), "`extra` is a dict"),
        (each_with("extra", lambda _: [torch.ones(2)]), "`extra` is a list"),
        (each_with("extra", lambda n: 0.5 if n == 3 else n), "type of `extra` differs"),
    ],
)
def test_pyg_builds_the_batches_that_cannot_be_gathered(dataset_of, reason, device):
    loader = checked_loader(dataset_of([molecule() for _ in range(9)]), device)
    assert reason in loader.fallback_reason()


@pytest.mark.parametrize(
    "edit",
    [
        lambda graphs: graphs.append(molecule()),
        lambda graphs: graphs.reverse(),
        lambda graphs: graphs[2].x.mul_(2),
        lambda graphs: setattr(graphs[2], "y", torch.ones(1, 2)),
        each_with("weight", float),
    ],
)
def test_an_edit_of_a_list_reaches_the_next_epoch(edit):
    graphs = [molecule() for _ in range(7)]
    loader = checked_loader(graphs, "cpu")
    edit(graphs)
    assert_same_epochs(loader, PyGLoader(graphs, 4, shuffle=True), "cpu")


@pytest.mark.parametrize(
    "edit",
    [lambda dataset: dataset.y.sub_(1), lambda dataset: setattr(dataset, "transform", jittered)],
)
def test_an_edit_of_a_data_set_reaches_the_next_epoch(edit):
    dataset = InMemory([molecule() for _ in range(7)])
    loader = checked_loader(dataset, "cpu")
    edit(dataset)
    assert_same_epochs(loader, PyGLoader(dataset, 4, shuffle=True), "cpu")


def test_an_edit_of_a_batch_reaches_nothing_else(device):
    graphs = [with_odd_attributes() for _ in range(4)]
    loader = tunedops.DataLoader(graphs, 4, device=device)
    for batch in loader:
        batch.apply(lambda tensor: tensor.zero_())
        batch.smiles.clear()
        batch.extra = 1
    assert_same_epochs(loader, PyGLoader(graphs, 4), device)


def test_the_graphs_are_joined_once():
    loader = checked_loader(InMemory([molecule() for _ in range(7)]), "cpu")
    joined = loader._joined
    list(loader)
    assert loader._joined is joined


@pytest.mark.gpu
def test_a_batch_does_not_wait_for_the_device():
    loader = checked_loader([molecule() for _ in range(9)], "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(loader)) == 3
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_tunedops_imports_and_captures_without_pyg():
    code = "import sys; sys.modules['torch_geometric'] = None; import tunedops"
    code += "; print(tunedops.capture(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"2\n"
