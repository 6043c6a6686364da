"""What every project does before and after its training steps, as short, checked cases.

- `checkpoints.py` saves and loads.
- `numpy_calls.py`, `scipy_calls.py` and `torch_conversions.py` prepare a graph.
- `layer_calls.py` runs the layers of `own_layers.py`, which are written as PyG's users write them.
- `inference.py` runs models in evaluation mode.
- `compiled_memory.py` looks for the memory that `torch.compile` holds on to.

Each has a table by the names of its cases. It is written out as one dictionary, so that a script
for a bug report can take a single entry. `checking.py` compares a result with its reference, and
`equations.py` has the references of the graph layers.
"""
