import torch

from models import graphs, images, losses, sequences, sparse
from models.training import train

torch.manual_seed(0)
for module in (graphs, sequences, images, losses, sparse):
    for example in module.examples():
        train(example)
