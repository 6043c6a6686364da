"""Getting data to a model: loaders, samplers and imports. It imports no torch."""

from __future__ import annotations

from kernelwatch.measure.libraries import PYG_HELPERS
from kernelwatch.workloads.message_passing.call import Call, with_backward_passes

# A sample is the library's to draw. Its edges must be the graph's, and ten for each seed.
_SAMPLED = "np.bincount(edge_index[1], minlength=nodes)[: nodes // 40].clip(max=10).sum()"

LOADING = with_backward_passes(
    *(
        Call(
            f"DataLoader(dataset, 64, num_workers={workers})",
            "x[:2048]",
            "out = torch.cat([rows for (rows,) in loader])",
            setup="dataset = torch.utils.data.TensorDataset(x[:2048])\n"
            f"loader = torch.utils.data.DataLoader(dataset, 64, num_workers={workers})",
            has_workers=bool(workers),
        )
        for workers in (0, 2)
    ),
    Call(
        "Batch.from_data_list(graphs)",
        "x[: 30 * count], edge_index[:, : 60 * count] % 30 + np.arange(60 * count) // 60 * 30",
        "joined = Batch.from_data_list(graphs)\nout = joined.x, joined.edge_index",
        setup="from torch_geometric.data import Batch, Data\n"
        "count = nodes // 80\n"
        "graphs = list(map(Data, x.split(30)[:count], (edge_index % 30).split(60, 1)))",
        libraries="torch_geometric",
    ),
    Call(
        "NeighborLoader(data, [10, 5])",
        f"out[0], out[1], edge_index[:, out[1]], x[out[0]], {_SAMPLED}",
        "sample = next(iter(loader))\nout = sample.n_id, sample.e_id, sample.edge_index, sample.x",
        "out[0], out[1], out[0][out[2]], out[3], (out[2][1] < nodes // 40).sum()",
        setup="from torch_geometric.data import Data\n"
        "from torch_geometric.loader import NeighborLoader\n"
        "loader = NeighborLoader(Data(x, edge_index), [10, 5], batch_size=nodes // 40)",
        libraries="torch_sparse torch_geometric",
    ),
    Call(
        "dgl.sampling.sample_neighbors(graph, seeds, 10)",
        f"out[0], edge_index[:, out[0]], {_SAMPLED}",
        "sample = dgl.sampling.sample_neighbors(graph, seeds, 10)\n"
        "block = dgl.to_block(sample, seeds)\n"
        "ids = sample.edata[dgl.EID][block.edata[dgl.EID]]\n"
        "out = ids, block.srcdata[dgl.NID][torch.stack(block.edges())]",
        "(*out, torch.tensor(len(out[0])))",
        setup="import dgl\n"
        "graph, seeds = dgl.graph(tuple(edge_index), num_nodes=nodes), torch.arange(nodes // 40)",
        libraries="dgl",
    ),
)

# Resident memory, since most of it is mapped libraries and no allocation.
_IMPORT = """\
import re, sys, time
{first}def resident():
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
before, start = resident(), time.perf_counter()
import {module}
seconds, memory = time.perf_counter() - start, resident() - before
"""


def importing(module: str) -> str:
    """Source that sets `seconds` and `memory`. A library's are what it adds to torch's."""
    if module == "torch":
        return _IMPORT.format(first="", module=module)
    first = f"import torch\nsys.modules.update(dict.fromkeys({PYG_HELPERS}))  # hides them\n"
    return _IMPORT.format(first=first, module=module)
