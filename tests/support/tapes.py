"""A stand-in for a CUDA graph on the CPU: a tape of torch's operators on fixed memory."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view and operator.namespace != "profiler":
            memory = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, result)
            self.calls.append((operator, args, kwargs or {}, memory))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, memory in self.calls:
                results = tree_leaves(operator(*args, **kwargs))
                for old, new in zip(tree_leaves(memory), results, strict=True):
                    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
                        old.data.copy_(new)


class TapeRecorder:
    device_type = "cpu"

    def random_state_kept(self, device):
        return torch.random.fork_rng([])

    def aside(self, device):
        return contextlib.nullcontext()

    def other_streams(self, device):
        return contextlib.nullcontext

    def record(self, work, device):
        with Tape() as tape:
            work()
        return tape.replay
