"""An asv history of PyTorch sparse and GPU performance.

`measure` and `workloads` run inside every stack (Python 3.8+, torch 1.7.1+).
The other packages run on the host (Python 3.11+) and never import torch.
"""
