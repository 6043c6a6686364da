"""An uncached GCN on a graph of Cora's size, with a validation after each step."""

from typing import Any

import synthetic
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = GCNConv(1433, 16)
        self.conv2 = GCNConv(16, 7)

    def forward(self, x: Any, edge_index: Any) -> Any:
        x = self.conv1(x, edge_index).relu()
        x = F.dropout(x, 0.5, self.training)
        return self.conv2(x, edge_index)


data = synthetic.citations(2708, 10_556, 1433, 7).to(synthetic.DEVICE)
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


epochs = synthetic.epochs(10_000)
for epoch in range(epochs):
    print(epoch, train(), accuracy())
