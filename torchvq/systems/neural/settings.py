"""The neural recipe's settings, which a gallery stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from torchvq.core.errors import require_choice, require_range
from torchvq.kernels import Compute

# Mono waveforms on the CPU, at 16 kHz -> (B, D).
Embed = Callable[[Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class EncoderSettings:
    """Subclass it, and override `build`, for an encoder of your own."""

    name: str = "campplus"
    piece_seconds: float = 10  # Longer speech is embedded in equal pieces of at most this.

    def __post_init__(self) -> None:
        require_range("encoder.piece_seconds", self.piece_seconds, 1, 120)

    def build(self, compute: Compute) -> Embed:
        from torchvq.systems.encoder import installed_encoder

        require_choice("encoder.name", self.name, ["campplus"])
        return installed_encoder(compute)


@dataclass(frozen=True)
class ScoringSettings:
    prior_speakers: float = 5  # What "no offset" counts for, against the mean of the enrolled speakers.
    prior_recordings: float = 50  # What "no WCCN" counts for.
    impostor_cosine: float = 0.28
    cosine_per_log_speakers: float = 0.05
    cosine_deviation: float = 0.08
