"""The calls that GNN layers are made of, and whole steps of PyG's and DGL's models."""
