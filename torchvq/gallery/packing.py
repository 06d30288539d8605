"""Tensors to the bytes of a row, and back."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, offsets_of
from torchvq.models.base import Tensors

# For each tensor in turn: its name, NumPy's code for its type, and its shape past the first axis.
Layout = list[tuple[str, str, list[int]]]

LENGTH = np.dtype("<i8")


def layout_of(tensors: Tensors) -> Layout:
    return [(name, tensor.numpy().dtype.str, list(tensor.shape[1:])) for name, tensor in sorted(tensors.items())]


def _record(layout: Layout) -> np.dtype:
    return np.dtype([(name, kind, tuple(shape)) for name, kind, shape in layout])


def pack_models(stacked: Tensors, layout: Layout) -> Iterator[bytes]:
    """One record for each speaker."""
    record = np.zeros((), _record(layout))
    columns = {name: stacked[name].numpy() for name, _, _ in layout}
    for rows in zip(*columns.values(), strict=True):
        for name, row in zip(columns, rows):
            record[name] = row
        yield record.tobytes()


def unpack_models(packed: bytearray, layout: Layout, order: Sequence[int]) -> Tensors:
    """From the speakers' records, end to end, to their rows in this order."""
    if not order:
        return {}
    records = np.frombuffer(packed, _record(layout))
    places = np.array(order)
    return {name: torch.from_numpy(records[name][places]) for name, _, _ in layout}


def pack_streams(streams: dict[str, Ragged], layout: Layout) -> Iterator[bytes]:
    """For each recording: the number of its rows in each stream, and then those rows."""
    for sequences in zip(*(streams[name] for name, _, _ in layout)):
        lengths = np.array([len(rows) for rows in sequences], LENGTH)
        parts = [np.asarray(rows.numpy(), kind).tobytes() for rows, (_, kind, _) in zip(sequences, layout)]
        yield b"".join([lengths.tobytes(), *parts])


def unpack_streams(packed: Sequence[bytes], layout: Layout) -> dict[str, Ragged]:
    prefix = len(layout) * LENGTH.itemsize
    lengths = np.frombuffer(b"".join(recording[:prefix] for recording in packed), LENGTH).reshape(-1, len(layout))
    starts = np.full(len(packed), prefix)
    streams = {}
    for (name, kind, shape), counts in zip(layout, lengths.T):
        stops = starts + counts * np.dtype((kind, tuple(shape))).itemsize
        parts = [memoryview(recording)[start:stop] for recording, start, stop in zip(packed, starts, stops)]
        streams[name] = Ragged(_rows(parts, kind, shape), offsets_of(counts.tolist()))
        starts = stops
    return streams


def _rows(parts: list[memoryview], kind: str, shape: list[int]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(parts), kind).reshape(-1, *shape))
