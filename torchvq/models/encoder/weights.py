"""Where the encoder's published weights are kept."""

import os
from pathlib import Path

from torchvq.core.errors import TorchVQError

NAME = "campplus_cn_en_common.pt"


def weights_file() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.environ.get("TORCHVQ_MODELS") or Path(data, "torchvq")).expanduser() / NAME


def is_installed() -> bool:
    return weights_file().is_file()


def require_installed() -> Path:
    if not is_installed():
        raise TorchVQError("the speaker encoder is not installed: run `torchvq download` once")
    return weights_file()
