"""What every feature is: frozen settings, and the front end that they build."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged
from torchvq.core.registry import Registry
from torchvq.features.framing import Framing, drop_silence
from torchvq.kernels import Compute


@dataclass(frozen=True)
class FeatureSettings(ABC):
    """The defaults are those of Afzal et al."""

    name: str
    width: int = 12
    sample_rate: int = 8000
    frame_ms: float = 30
    hop_ms: float = 20
    filters: int = 19
    silence: float = 0.12  # Frames under this share of their recording's energy are dropped.

    def __post_init__(self) -> None:
        require_range("feature.width", self.width, 1, limits.FEATURE_WIDTH)
        require_range("feature.silence", self.silence, 0, 1)

    @property
    def frames_per_second(self) -> float:
        return 1000 / self.hop_ms

    @abstractmethod
    def build(self, compute: Compute) -> FrontEnd: ...


FEATURES = Registry[FeatureSettings]("feature", "torchvq.features")


class FrontEnd(ABC):
    """Frames a batch of waveforms, drops the silent frames, and transforms the rest."""

    def __init__(self, settings: FeatureSettings, compute: Compute) -> None:
        self.settings = settings
        self.compute = compute
        self.width = settings.width
        self.framing = Framing(settings.sample_rate, settings.frame_ms, settings.hop_ms).to(compute.device)

    @abstractmethod
    def of_frames(self, frames: Tensor) -> Tensor:
        """Windowed frames (N, samples) -> (N, width). Several threads may call it at once."""

    def speech_frames(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Ragged]:
        """The waveforms end to end, and where each one's frames of speech start in that, in hops."""
        joined, places, energy = self.framing.join(waveforms)
        return joined, drop_silence(places, energy, self.settings.silence)

    def __call__(self, waveforms: Sequence[Tensor]) -> Ragged:
        """Mono waveforms on the CPU, at the settings' rate -> the (T, width) frames of each that are not silent."""
        joined, places = self.speech_frames(waveforms)
        starts = places.rows * self.framing.hop
        frames = self.compute.kernels.map_frames(self.of_frames, joined, starts, self.framing.window, self.width)
        return places.with_rows(frames)
