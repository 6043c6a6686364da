"""Five GINE layers with batch norm, on batches of 128 molecules."""

from typing import Any

import synthetic
import torch
import torch.nn.functional as F
from torch.nn import BatchNorm1d, Linear, ModuleList, ReLU, Sequential
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_mean_pool


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms, self.bonds, self.head = Linear(9, 128), Linear(3, 128), Linear(128, 1)
        perceptrons = [Sequential(Linear(128, 128), ReLU(), Linear(128, 128)) for _ in range(5)]
        self.convs = ModuleList([GINEConv(perceptron) for perceptron in perceptrons])
        self.norms = ModuleList([BatchNorm1d(128) for _ in range(5)])

    def forward(self, batch: Any) -> Any:
        x, edge_attr = self.atoms(batch.x), self.bonds(batch.edge_attr)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, batch.edge_index, edge_attr)).relu()
        return self.head(global_mean_pool(x, batch.batch, batch.num_graphs))


device = synthetic.DEVICE
loader = DataLoader([synthetic.molecule() for _ in range(4096)], batch_size=128, shuffle=True)
model = Net().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

epochs = synthetic.epochs(100)
for epoch in range(epochs):
    total = 0.0
    for batch in loader:
        batch = batch.to(device)
        optimizer.zero_grad()
        loss = F.mse_loss(model(batch), batch.y)
        loss.backward()
        total += loss.item() * batch.num_graphs
        optimizer.step()
    print(epoch, total)
