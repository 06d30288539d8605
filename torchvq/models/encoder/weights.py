"""The encoder's published weights: where they come from, where they are kept, and reading them."""

import hashlib
import os
from pathlib import Path

import torch
from platformdirs import user_data_path

from torchvq.core.errors import TorchVQError
from torchvq.models.base import Tensors

NAME = "campplus_cn_en_common.pt"
URL = f"https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/{NAME}"
SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
BYTES = 28_044_640


def weights_file() -> Path:
    folder = os.environ.get("TORCHVQ_MODELS") or user_data_path("torchvq", appauthor=False)
    return Path(folder).expanduser() / NAME


def is_installed() -> bool:
    return weights_file().is_file()


def require_installed() -> Path:
    if not is_installed():
        raise TorchVQError("the speaker encoder is not installed: run `torchvq download` once")
    return weights_file()


def is_intact(file: Path) -> bool:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest() == SHA256


def read(file: Path, device: torch.device) -> Tensors:
    """Only the published file is accepted. Galleries and thresholds would silently not fit another network."""
    try:
        if not is_intact(file):
            raise TorchVQError(
                f"{file} is damaged, or is not the speaker encoder: run `torchvq download` to replace it"
            )
        published = torch.load(file, "cpu", weights_only=True)
    except OSError as error:
        raise TorchVQError(f"{file} cannot be read ({error.strerror}): check its permissions") from error
    return {name: tensor.to(device) for name, tensor in published.items()}
