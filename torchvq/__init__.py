"""Tell who is speaking, with every speaker trained and scored at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchvq.core.errors import TorchVQError, UnusableAudio

if TYPE_CHECKING:
    from torchvq.embeddings import compare, embed
    from torchvq.features.lpc import LPC
    from torchvq.features.mfcc import MFCC
    from torchvq.functional import best_speakers, distortion, kmeans, lbg, quantize
    from torchvq.gallery.diarize import diarize
    from torchvq.gallery.gallery import Gallery

__all__ = [
    "LPC",
    "MFCC",
    "Gallery",
    "TorchVQError",
    "UnusableAudio",
    "best_speakers",
    "compare",
    "diarize",
    "distortion",
    "embed",
    "kmeans",
    "lbg",
    "quantize",
]

# Loaded on first use, so that `torchvq --help` does not wait for torch.
_HOMES = {
    "Gallery": "gallery.gallery",
    "LPC": "features.lpc",
    "MFCC": "features.mfcc",
    "best_speakers": "functional",
    "compare": "embeddings",
    "diarize": "gallery.diarize",
    "distortion": "functional",
    "embed": "embeddings",
    "kmeans": "functional",
    "lbg": "functional",
    "quantize": "functional",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchvq' has no attribute {name!r}")
    return getattr(import_module(f"torchvq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
