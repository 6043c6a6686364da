"""Saving and loading with default arguments. What comes back must be exactly what was saved."""

from __future__ import annotations

import inspect
import os
import pickle
import tempfile
from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor, nn

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.around_a_step.checking import checked_call
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

# torch's own message has its cause several lines down, among a terminal's escape codes.
_REFUSED = (
    "UnpicklingError: Weights only load failed, as torch.load has weights_only=True by default."
    " For a file that you trust, pass weights_only=False"
)
_IN_MEMORY = "/dev/shm"
_NODES, _EDGES = 5_000, 40_000

# What is saved.


def _model(device: str) -> nn.Module:
    layers: list[nn.Module] = []
    for _ in range(4):
        layers += [nn.Linear(128, 128), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(*layers).to(device)


def _checkpoint(device: str) -> dict[str, Any]:
    model = _model(device)
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    return {"epoch": 1, "model": model.state_dict(), "optimizer": optimizer.state_dict()}


def _features(device: str) -> Tensor:
    return torch.randn(_NODES, 64).to(device)


def _coo(device: str) -> Tensor:
    edge_index, values = torch.randint(_NODES, (2, _EDGES)), torch.randn(_EDGES)
    return torch.sparse_coo_tensor(edge_index, values, (_NODES, _NODES)).to(device).coalesce()


def _csr(device: str) -> Tensor:
    compat.require_torch("Tensor.to_sparse_csr")
    return _coo(device).to_sparse_csr()


def _pyg_data(device: str) -> Any:
    edge_index = torch.randint(_NODES, (2, _EDGES)).to(device)
    return require_library("torch_geometric").data.Data(_features(device), edge_index)


def _split_of_numpy_arrays() -> dict[str, Any]:
    return {"train": np.arange(4_000), "test": np.arange(4_000, 5_000)}


# The calls.


class _NamelessFile:
    """It lies in memory, so that no disk is timed. It has a path, and ends with its process."""

    def __init__(self) -> None:
        folder = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lives as its call does
        self.path = f"/proc/self/fd/{self._file.fileno()}"


def _saving(saved: Any) -> CheckedCall:
    file = _NamelessFile()
    return _giving_back(
        saved, lambda: torch.save(saved, file.path), lambda _: _in_any_release(file.path)
    )


def _loading(saved: Any, load: Callable[[str], Any]) -> CheckedCall:
    file = _NamelessFile()
    torch.save(saved, file.path)
    return _giving_back(saved, lambda: load(file.path), lambda loaded: loaded)


def _by_default(path: str) -> Any:
    try:
        return torch.load(path)
    except pickle.UnpicklingError as error:
        if "weights_only" in str(error):
            raise NoNumber(Outcome.CRASHED, _REFUSED) from error
        raise


def _trusting(path: str) -> Any:
    return torch.load(path, weights_only=False)


def _in_any_release(path: str) -> Any:
    if "weights_only" in inspect.signature(torch.load).parameters:
        return _trusting(path)
    return torch.load(path)


def _restoring(owner: Any, state: dict[str, Any]) -> CheckedCall:
    """`owner` is a model or an optimizer."""
    return _giving_back(state, lambda: owner.load_state_dict(state), lambda _: owner.state_dict())


# The check.


def _giving_back(
    saved: Any, call: Callable[[], Any], restored: Callable[[Any], Any]
) -> CheckedCall:
    """`restored` turns the call's result into what must equal `saved`."""

    def parts_of(result: Any) -> tuple[Any, ...]:
        found, wanted = _contents(restored(result)), _contents(saved)
        if differing := sorted(found.keys() ^ wanted.keys()):
            raise NoNumber(
                Outcome.WRONG, f"only one of the saved and the loaded has {differing[0]}"
            )
        return tuple(found[label] for label in wanted)

    return checked_call(call, lambda: tuple(_contents(saved).values()), parts_of, limit=0)


def _contents(value: Any, place: str = "file") -> dict[str, Any]:
    """Each array and number in it, by its place. A tensor's label also has its kind."""
    if isinstance(value, Tensor):
        kind = f"{value.dtype} {value.layout} {list(value.shape)} on {value.device}"
        arrays = _dense_parts(value)
        return {f"{place}, {kind}, part {number}": one for number, one in enumerate(arrays)}
    if isinstance(value, (np.ndarray, int, float)):
        return {place: value}
    if isinstance(value, nn.Module):
        items = value.state_dict()
    elif isinstance(value, (list, tuple)):
        items = {str(number): item for number, item in enumerate(value)}
    elif isinstance(value, dict):
        items = value
    elif value is None:
        items = {}
    else:  # PyG's Data
        items = value.to_dict()
    contents = {}
    for key, item in items.items():
        contents.update(_contents(item, f"{place}[{key}]"))
    return contents


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.layout == torch.strided:
        return [tensor]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]


CALLS: dict[str, Callable[[str], CheckedCall]] = {
    'torch.save(checkpoint, "checkpoint.pt")': lambda device: _saving(_checkpoint(device)),
    'torch.save(x, "dense.pt")': lambda device: _saving(_features(device)),
    'torch.save(coo, "coo.pt")': lambda device: _saving(_coo(device)),
    'torch.save(csr, "csr.pt")': lambda device: _saving(_csr(device)),
    'torch.save(data, "pyg_data.pt")': lambda device: _saving(_pyg_data(device)),
    'torch.load("checkpoint.pt")': lambda device: _loading(_checkpoint(device), _by_default),
    'torch.load("dense.pt")': lambda device: _loading(_features(device), _by_default),
    'torch.load("coo.pt")': lambda device: _loading(_coo(device), _by_default),
    'torch.load("csr.pt")': lambda device: _loading(_csr(device), _by_default),
    'torch.load("pyg_data.pt")': lambda device: _loading(_pyg_data(device), _by_default),
    'torch.load("pyg_data.pt", weights_only=False)': lambda device: _loading(
        _pyg_data(device), _trusting
    ),
    'torch.load("split_of_numpy_arrays.pt")': lambda device: _loading(
        _split_of_numpy_arrays(), _by_default
    ),
    'torch.load("whole_model.pt")': lambda device: _loading(_model(device), _by_default),
    "model.load_state_dict(state)": lambda device: _restoring(
        _model(device), _checkpoint(device)["model"]
    ),
    "optimizer.load_state_dict(state)": lambda device: _restoring(
        torch.optim.Adam(_model(device).parameters()), _checkpoint(device)["optimizer"]
    ),
}


@dataclass(frozen=True)
class CheckpointCase(CheckedCase):
    call: str

    metrics = metrics.names(*metrics.WAITING)

    @property
    def preset(self) -> str | None:
        holds_no_tensor = "numpy_arrays" in self.call
        return None if holds_no_tensor and self.device == "cuda" else "default"

    def kernel(self) -> CheckedCall:
        torch.manual_seed(0)
        return CALLS[self.call](self.device)
