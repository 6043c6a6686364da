"""A GAT with four heads on a graph of ogbn-arxiv's size, with a validation after each step."""

from typing import Any

import synthetic
import torch
import torch.nn.functional as F
from torch_geometric.nn import GATConv


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList([GATConv(128, width, heads=4) for width in (32, 32, 10)])
        self.norms = torch.nn.ModuleList([torch.nn.BatchNorm1d(128) for _ in range(2)])

    def forward(self, x: Any, edge_index: Any) -> Any:
        for conv, norm in zip(self.convs, self.norms, strict=False):
            x = norm(conv(x, edge_index)).relu()
            x = F.dropout(x, 0.5, self.training)
        return self.convs[-1](x, edge_index)


data = synthetic.citations(169_343, 1_166_243, 128, 40).to(synthetic.DEVICE)
model = Net().to(synthetic.DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def train() -> float:
    model.train()
    optimizer.zero_grad()
    out = model(data.x, data.edge_index)
    loss = F.cross_entropy(out[data.train_mask], data.y[data.train_mask])
    loss.backward()
    optimizer.step()
    return loss.item()


def accuracy() -> float:
    model.eval()
    with torch.no_grad():
        predicted = model(data.x, data.edge_index).argmax(dim=1)
    return float((predicted == data.y)[data.val_mask].float().mean())


epochs = synthetic.epochs(500)
for epoch in range(epochs):
    print(epoch, train(), accuracy())
