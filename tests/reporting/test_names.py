import itertools
import re

import pytest
from support.projects import ROOT

from kernelwatch.reporting import markup, names
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import capitalised
from kernelwatch.results import store
from kernelwatch.workloads.message_passing import models
from kernelwatch.workloads.spmm import half_precision
from kernelwatch.workloads.spmm.problems import PROBLEMS
from kernelwatch.workloads.training.case import GRAPHS

PRIVATE = re.compile(
    r"n[\d.]+k?-e\d|\bpoint\b|\bcase\b|\bhub\b|ceiling|narrow[,\]]|torch_(composed|coo|csr|sparse_)"
    r"|pyg_(layers|edge|torch)|synthetic-|full-graph|-k\d+-n\d|\bno_[a-fh-z]|to_device|as a graph"
    r"|f32\[|\d+k\b"
)


def words_of(suite, *values):
    return names.describe(f"{suite}.track_time", (), tuple(map(repr, values)))


def test_no_benchmark_is_told_in_private_words():
    told = set()
    for benchmark, definition in store.definitions(ROOT / "results").items():
        for params in itertools.product(*definition["params"]):
            case = (benchmark, definition["param_names"], params)
            told.add(f"{changes.subject(*case)} {names.describe(*case).inputs}")
    assert len(told) > 1000
    assert not [text for text in told if PRIVATE.search(text) or "`" in markup.unmarked(text)]


def test_a_graphs_words_have_its_true_size():
    assert names.graph("n10k-e100k-w64") == "10,000 nodes, 100,000 edges, 64 features"
    named = {**PROBLEMS, **{name: problem for name, (problem, _) in GRAPHS.items()}}
    for name, problem in named.items():
        size = f"{problem.nodes:,} nodes, {problem.edges:,} edges, {problem.width} features"
        assert names.graph(name).startswith(size)
    (edges, nodes, _), _ = models.full_graph()
    assert names.graph("full-graph") == f"{nodes:,} nodes, {edges.shape[1]:,} edges"
    assert f" {models.sampled_batch()[-1][-1]} nodes" in names.graph("sampled-batch")
    long_row = words_of("spmm.HalfPrecision", "cpu", "float16", "dgl")
    assert f"{half_precision.HUB:,} edges" in long_row.operation


def test_a_call_is_code_and_is_found_by_its_full_name():
    words = words_of("message_passing.Dense", "cuda", "F.dropout(x, 0.5)", "n100-e400-w16")
    assert words.title == "`F.dropout(x, 0.5)` on the GPU (100 nodes, 400 edges, 16 features)"
    assert {"torch.nn.functional.dropout", "torch.nn.Dropout"} <= set(words.search_words.split())


def test_a_users_names_stay_text():
    words = words_of("spmm.Spmm", "cpu", "my `graph", "my`backend")
    assert markup.unmarked(words.title) == (
        "the sparse product of my`backend on the CPU (graph my `graph)"
    )
    own = names.describe("mine.Suite.time_it", ["size", "device"], ("'n1-e2-w3'", "'tpu'"))
    assert own.title == "`mine.Suite.time_it` (size n1-e2-w3, device tpu)"


@pytest.mark.parametrize(
    ("code", "library", "function"),
    [
        ("x.gather(0, index)", "torch", "torch.Tensor.gather"),
        ("out.index_add_(0, index, src) / degree", "torch", "torch.Tensor.index_add_"),
        ("x[index]", "torch", "torch.Tensor.__getitem__"),
        ("(a @ b).sum()", "torch", "torch.Tensor.sum"),
        ("np.unique(x)", "numpy", "numpy.unique"),
        ("coo.tocsr()", "scipy", "scipy.tocsr"),
        ("global_max_pool(x, batch)", "torch_geometric", "global_max_pool"),
        ("import torch", "torch", ""),
    ],
)
def test_the_function_that_code_calls(code, library, function):
    assert functions.called_by(code, library) == function


def test_releases_and_machines():
    assert names.span("torch-geometric-2.7.0", "torch-geometric-2.8.1") == "PyG 2.7.0 and 2.8.1"
    assert names.span("torch-2.0.1", "a" * 40) == "torch 2.0.1 and commit aaaaaaaa"
    known = {"cpu": "AMD EPYC f26m2", "num_cpu": "2", "gpu": "none"}
    assert names.machine("amd-epyc-f26m2-2cpu", known) == "2 cores of AMD EPYC (Zen 5)"
    assert names.machine("lab-box", known) == "lab-box"


def test_only_a_plain_word_gets_a_capital():
    phrases = ["the time", "torch 2.1", "torch.mm on CSR", "float16 sums", "`x[i]` of"]
    assert list(map(capitalised, phrases)) == ["The time", *phrases[1:]]
