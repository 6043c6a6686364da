"""Layers as PyG's users write them. Importing this module imports PyG.

They need a file of their own, since PyG reads a layer's source to generate its `propagate`.
"""

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, degree, softmax


class MyGCNConv(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_index, _ = add_self_loops(edge_index, num_nodes=len(x))
        scale = degree(edge_index[1], len(x), dtype=x.dtype).rsqrt()
        norm = scale[edge_index[0]] * scale[edge_index[1]]
        out: Tensor = self.propagate(edge_index, x=self.linear(x), norm=norm)
        return out

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return norm[:, None] * x_j


class MyGINEConv(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        out: Tensor = self.linear(x + self.propagate(edge_index, x=x, edge_attr=edge_attr))
        return out

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return (x_j + edge_attr).relu()


class MyMaxConv(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="max")
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        out: Tensor = self.propagate(edge_index, x=x)
        return out

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return x_j - x_i

    def update(self, inputs: Tensor) -> Tensor:
        out: Tensor = self.linear(inputs)
        return out


class MyAttentionConv(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        out: Tensor = self.propagate(edge_index, x=x, query=self.linear(x))
        return out

    def message(self, x_j: Tensor, query_i: Tensor, index: Tensor, size_i: int) -> Tensor:
        scores = (query_i * x_j).sum(1, keepdim=True) / x_j.shape[1] ** 0.5
        out: Tensor = softmax(scores, index, num_nodes=size_i) * x_j
        return out


CLASSES = {
    "MyGCNConv": MyGCNConv,
    "MyGINEConv": MyGINEConv,
    "MyMaxConv": MyMaxConv,
    "MyAttentionConv": MyAttentionConv,
}
