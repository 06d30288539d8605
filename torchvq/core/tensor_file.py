"""Safetensors with JSON notes and a checksum. Reading one runs no code from it."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from torchvq.core.files import replacing


def _checksum(tensors: dict[str, Tensor], notes: str) -> str:
    value = zlib.crc32(notes.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), value)
        value = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def write(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any], **labels: str) -> None:
    """Replace `path` atomically. `labels` can be read without the rest."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(notes)
    with replacing(path) as scratch:
        save_file(tensors, scratch, {**labels, "notes": text, "crc32": _checksum(tensors, text)})


def labels(path: Path) -> dict[str, str]:
    with safe_open(path, "pt", backend="pread") as file:
        return file.metadata() or {}


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes."""
    with safe_open(path, "pt", backend="pread") as file:
        header = file.metadata() or {}
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    if header.get("crc32") != _checksum(tensors, header.get("notes", "")):
        raise ValueError("its checksum does not match")
    return tensors, json.loads(header["notes"])


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def section(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
