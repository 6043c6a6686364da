import gzip
import io
import json
import os
import pickle
import resource
import subprocess
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.projects import BIN, ROOT

from kernelwatch.cli.main import main
from kernelwatch.errors import UserError
from kernelwatch.graphfiles.reading import read

SHARED = ROOT.parent / "shared/data"
FULL = np.array([[0, 1.5, 0], [0, 0, -2], [4, 0, 0]])
INDEX = np.array(FULL.nonzero())
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("formats") / "graph"


def dense(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    graph = read(path)
    out = np.zeros(graph.shape)
    np.add.at(out, (graph.rows, graph.cols), 1 if graph.values is None else graph.values)
    return out.tolist()


def saved(save, *arguments, **options):
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def pt(thing):
    return saved(lambda stream: torch.save(thing, stream))


def prefixed(**matrices):
    keys = ("data", "indices", "indptr", "shape")
    arrays = {
        f"{n}_{k}": getattr(scipy.sparse.csr_array(m), k) for n, m in matrices.items() for k in keys
    }
    return saved(np.savez, **arrays)


def pyg_data():
    from torch_geometric.data import Data

    weights = torch.tensor([1.5, -2, 4], dtype=torch.bfloat16)
    return pt(Data(x=torch.ones(3, 2), edge_index=torch.tensor(INDEX), edge_weight=weights))


WEIGHTED = {
    **{
        kind: lambda k=kind: saved(scipy.sparse.save_npz, scipy.sparse.coo_array(FULL).asformat(k))
        for kind in ("csr", "csc", "coo")
    },
    "pt sparse": lambda: pt(torch.tensor(FULL).to_sparse()),
    "mat": lambda: saved(scipy.io.savemat, {"A": FULL}),
    "prefix": lambda: prefixed(graph=FULL),
    "adj beside attr": lambda: prefixed(attr=np.eye(3), adj=FULL),
    "pt dict": lambda: pt(
        {"edge_index": torch.tensor(INDEX), "edge_weight": torch.tensor([1.5, -2, 4])}
    ),
    "pyg": pyg_data,
    "mtx array": lambda: saved(scipy.io.mmwrite, FULL),
    "mtx from Fortran": lambda: (
        f"\ufeff{BANNER.lower()}%\n\n 3 3 3\r\n1 2 1.5D0\n% c\n2 3 -2\n3 1 .4d+1".encode()
    ),
    "mtx mislabelled": lambda: (
        f"{BANNER.replace('real', 'integer')}3 3 3\n1 2 1.5\n2 3 -2\n3 1 4\n".encode()
    ),
}
PLAIN = {
    "npy": lambda: saved(np.save, INDEX.astype(">u2")),
    "npy of pairs": lambda: saved(np.save, INDEX.T.astype(float)),
    "pt view": lambda: pt(torch.tensor(np.vstack([[9, 9], INDEX.T])).int()[1:].t()),
}


@pytest.mark.parametrize("name", [*WEIGHTED, *PLAIN])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_format_gives_the_matrix(path, name, pack):
    expected = FULL if name in WEIGHTED else FULL != 0
    assert dense(path, pack((WEIGHTED | PLAIN)[name]())) == expected.tolist()


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(("symmetry", "sign"), [("symmetric", 1), ("skew-symmetric", -1)])
def test_symmetric_matrices_are_filled_in(path, sparse, symmetry, sign):
    full = FULL + sign * FULL.T
    data = saved(
        scipy.io.mmwrite, scipy.sparse.coo_array(full) if sparse else full, symmetry=symmetry
    )
    assert dense(path, data) == full.tolist()


class Trap:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_nothing_is_unpickled(path, tmp_path):
    trap = Trap(tmp_path / "sprung")
    for data in (pickle.dumps(trap), pt(trap), saved(np.save, np.array([[trap], [trap]]))):
        with pytest.raises(UserError, match=r"never loaded|no edge indices"):
            dense(path, data)
    assert dense(path, pt({"edge_index": torch.tensor(INDEX), "more": trap}))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BANNER.replace("real", "complex") + "1 1 1\n1 1 1 1\n", "complex values"),
        (BANNER + "3 3 2\n1 1 1\n", "promises 2 entries"),
        (BANNER + "3 3 1\n1 1 1,5\n", "line 3 holds ',5'"),
        (BANNER + "%\n3 3 1\n4 1 1\n", "Line 4.*out of bounds"),
        (saved(np.save, np.eye(4, 5)), r"shape \(4, 5\)"),
        (saved(np.save, -INDEX), "no index"),
        (saved(np.save, INDEX / 2), "no index"),
        (prefixed(a=FULL, b=FULL), "several sparse matrices"),
        (saved(scipy.sparse.save_npz, scipy.sparse.dia_array(FULL)), "tocsr"),
        (pt(torch.ones(2, 2, 2).to_sparse()), "not two whole numbers"),
        (gzip.compress(b"1 2\n" * 99)[:-9], "cut short"),
        (b"", "no edges"),
    ],
    ids=lambda value: value if isinstance(value, str) and "%" not in value else "",
)
def test_a_bad_file_is_refused_with_its_cause(path, data, message):
    with pytest.raises(UserError, match=message):
        dense(path, data)


@given(
    name=st.sampled_from(["csr", "coo", "pt dict", "pt sparse", "mtx array", "npy"]),
    at=st.floats(0, 1),
    byte=st.binary(max_size=2),
)
def test_a_damaged_file_gives_no_traceback(path, name, at, byte):
    data = (WEIGHTED | PLAIN)[name]()
    at = int(at * len(data))
    path.write_bytes(data[:at] + byte + data[at + 1 :])
    assert main(["inspect", str(path)]) in (0, 2)


def zip_bomb():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("indices.npy", bytes(10**8))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: f"{BANNER}9 9 {10**12}\n1 1 1\n".encode(), "claims 1,000,000,000,000 entries"),
        (
            lambda: saved(np.save, INDEX).replace(
                b"(2, 3), }" + b" " * 12, b"(2, 1000000000000), }"
            ),
            "claims",
        ),
        (lambda: gzip.compress(b"1 2\n" * 2**22) * 2000, "unpacks to over 200 times"),
        (zip_bomb, "unpacks to over 200 times"),
    ],
)
def test_a_bomb_is_refused_under_a_memory_cap(path, make, message):
    path.write_bytes(make())
    done = subprocess.run(
        [BIN / "kernelwatch", "inspect", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.skipif(not SHARED.exists(), reason="the outside data is not beside the clone")
@pytest.mark.parametrize(
    ("arguments", "rows", "entries", "total"),
    [
        ("graphs/cora.cites", 2708, 5429, 5429),
        ("graphs/cora.cites --keep-ids", 1155074, 5429, 5429),
        ("graphs/Wiki-Vote.txt", 7115, 103689, 103689),
        ("graphs/facebook_combined.txt --undirected", 4039, 176468, 176468),
        ("graphs/s_adj_mat.npz", 70839, 1620256, None),
        ("graphs/bcsstk13.mtx", 2003, 83883, None),
        ("graphs/jagmesh7.mtx", 1138, 7450, 7450),
        ("mtx/matrix_coordinate_real_general.mtx", 3, 3, 3),
        ("mtx/matrix_coordinate_real_symmetric.mtx", 3, 5, 90),
        ("mtx/matrix_coordinate_pattern_general.mtx", 3, 3, 3),
        ("mtx/matrix_coordinate_integer_general.mtx", 3, 3, 3),
        ("mtx/matrix_array_real_general.mtx", 3, 6, 72),
        ("mtx/nist_ex1.mtx", 5, 8, 33.335),
        ("mtx/coordinate_symmetric_row_general_dup.mtx", 3, 6, 120),
    ],
)
def test_real_files(capsys, arguments, rows, entries, total):
    file, *flags = arguments.split()
    assert main(["inspect", str(SHARED / file), "--json", *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["rows"], found["entries"]) == (rows, entries)
    assert total is None or found["value_sum"] == pytest.approx(total)
