"""The universal background models (UBMs) that ship in the package. `scripts/build_ubm.py` rebuilds them."""

from functools import cache
from pathlib import Path

from torchvq.core import tensor_file
from torchvq.features.base import FeatureSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.models import Trainer
from torchvq.models.base import Tensors
from torchvq.models.supervector.voiceprints import Voiceprint

SHIPPED = "librispeech"
FILE = Path(__file__).with_name("ubm.safetensors")
# The settings that give a frame's columns their meaning. The others only choose which frames are kept.
_GEOMETRY = ("name", "width", "sample_rate", "frame_ms", "hop_ms", "filters")


def is_used_by(model: Trainer) -> bool:
    return isinstance(model, Voiceprint)


def misfit(feature: FeatureSettings) -> str | None:
    """A setting that the shipped UBMs were not trained with, if there is one."""
    trained = WidebandSettings()
    for key in _GEOMETRY:
        if getattr(feature, key) != getattr(trained, key):
            return f"feature.{key}={getattr(feature, key)}"
    return None


@cache
def shipped(condition: str) -> Tensors:
    return tensor_file.section(_tensors(), f"{condition}/")


@cache
def _tensors() -> Tensors:
    return tensor_file.read(FILE)[0]
