"""Two RGCN layers on a graph with 60 relations."""

from typing import Any

import synthetic
import torch
import torch.nn.functional as F
from torch_geometric.nn import RGCNConv


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = RGCNConv(64, 64, num_relations=60)
        self.conv2 = RGCNConv(64, 64, num_relations=60)

    def forward(self, x: Any, edge_index: Any, edge_type: Any) -> Any:
        x = self.conv1(x, edge_index, edge_type).relu()
        return self.conv2(x, edge_index, edge_type)


def main() -> None:
    data = synthetic.citations(15_000, 540_000, 64, 64).to(synthetic.DEVICE)
    edge_type = torch.randint(60, (data.num_edges,)).to(synthetic.DEVICE)
    model = Net().to(synthetic.DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    epochs = synthetic.epochs(200)
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data.x, data.edge_index, edge_type), data.y)
        loss.backward()
        optimizer.step()
        print(epoch, loss.item())


if __name__ == "__main__":
    main()
