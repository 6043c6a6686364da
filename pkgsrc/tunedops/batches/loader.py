"""A loader in the place of PyG's. PyG is imported only when one is made."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, Sequence

import torch
import torch.utils.data

_MOST_BATCHES, _MOST_BYTES = 32, 2**24  # that are gathered at once


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[type-arg]
    """Yields the batches of PyG's `DataLoader`, in the same order, on `device`.

    Graphs that are held in memory are joined once and kept on the device, and a batch is gathered
    from them. Any other data set is batched by PyG. The other keywords are torch's.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        *,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        from torch_geometric.loader import DataLoader as PyGLoader

        options.pop("collate_fn", None)  # as PyG does
        theirs = PyGLoader(dataset, follow_batch=follow_batch, exclude_keys=exclude_keys)
        super().__init__(dataset, batch_size, shuffle, collate_fn=theirs.collate_fn, **options)
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        self.device = None if device is None else torch.device(device)
        self._contents: Any = None
        self._joined: Any = None
        self._fallback_reason: str | None = None

    def fallback_reason(self) -> str | None:
        """Why PyG builds the batches, or None if they are gathered on the device."""
        self._refresh()
        return self._fallback_reason

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._refresh()
        if self._joined is None:
            return (_moved(batch, self.device) for batch in super().__iter__())
        # torch's loader draws a seed for its workers, which shifts the order that follows.
        torch.empty((), dtype=torch.int64, device="cpu").random_(generator=self.generator)
        return itertools.chain.from_iterable(map(self._joined.batches, self._groups_of_batches()))

    def _groups_of_batches(self) -> Iterator[list[list[int]]]:
        bytes_of_a_graph = self._joined.nbytes / len(self._joined)
        group: list[list[int]] = []
        sampler: Any = self.batch_sampler
        for positions in sampler:
            group.append(list(positions))
            if len(group) == _MOST_BATCHES or sum(map(len, group)) * bytes_of_a_graph > _MOST_BYTES:
                yield group
                group = []
        if group:
            yield group

    def _refresh(self) -> None:
        from tunedops.batches.contents import Contents, obstacle_in_dataset
        from tunedops.batches.joined import JoinedGraphs, NotJoinable

        obstacle = obstacle_in_dataset(self.dataset)
        if self.batch_sampler is None:
            obstacle = "the loader has no batch_size"
        if obstacle:
            self._contents, self._joined, self._fallback_reason = None, None, obstacle
            return
        if self._contents is not None and self._contents.are_those_of(self.dataset):
            return
        self._contents, self._joined, self._fallback_reason = None, None, None
        dataset: Any = self.dataset
        graphs = [dataset[position] for position in range(len(dataset))]
        try:
            self._joined = JoinedGraphs(graphs, self.collate_fn, self.follow_batch, self.device)
        except NotJoinable as reason:
            self._fallback_reason = str(reason)
        self._contents = Contents(dataset)


def _moved(batch: Any, device: torch.device | None) -> Any:
    if device is None:
        return batch
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, dict):
        return {key: _moved(part, device) for key, part in batch.items()}
    if isinstance(batch, list):
        return [_moved(part, device) for part in batch]
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*(_moved(part, device) for part in batch))
    return batch
