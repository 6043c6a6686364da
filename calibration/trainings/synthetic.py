"""The graphs and the arguments that the scripts share."""

import argparse

import torch
from torch_geometric.data import Data

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def epochs(usual: int) -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=usual)
    return int(parser.parse_args().epochs)


def citations(nodes: int, edges: int, width: int, classes: int) -> Data:
    """A few nodes have very many edges."""
    ranks = (nodes * torch.rand(2, edges) ** 2).long()
    is_training = torch.rand(nodes) < 0.5
    return Data(
        x=torch.randn(nodes, width),
        edge_index=torch.randperm(nodes)[ranks],
        y=torch.randint(classes, (nodes,)),
        train_mask=is_training,
        val_mask=~is_training,
    )


def molecule() -> Data:
    """A chain of 10 to 40 atoms."""
    atoms = int(torch.randint(10, 41, ()))
    bonds = torch.stack([torch.arange(atoms - 1), torch.arange(1, atoms)])
    return Data(
        x=torch.randn(atoms, 9),
        edge_index=torch.cat([bonds, bonds.flip(0)], dim=1),
        edge_attr=torch.randn(2 * (atoms - 1), 3),
        y=torch.randn(1, 1),
    )
