"""The neural recipe's settings, which a gallery stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from torchvq.core import limits, tensor_file
from torchvq.core.errors import require_choice, require_range
from torchvq.kernels import Compute

# Mono waveforms on the CPU, at 16 kHz -> (B, D).
Embed = Callable[[Sequence[Tensor]], Tensor]
# `scripts/fit_neural.py` rebuilds it.
BAND_COVARIANCE = Path(__file__).with_name("bands.safetensors")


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

    def band_covariance(self) -> Tensor | None:
        """How an embedding moves when the treble is cut: (D, D) with a mean variance of 1, if that is known."""
        if type(self) is not EncoderSettings:
            return None
        return tensor_file.read(BAND_COVARIANCE)[0]["covariance"].to(torch.float32)


@dataclass(frozen=True)
class ScoringSettings:
    """Similarities are Fisher's z of a cosine. `scripts/fit_neural.py` fits the four from `bar` on, for CAM++."""

    prior_pieces: float = 50  # What "no WCCN" counts for, against the pieces that the gallery has heard.
    band_weight: float = 2  # Of the band covariance, beside the gallery's own.
    same_band_octaves: float = 0.25  # Treble edges this near count as one.
    shortlist: int = 3  # The most speakers whom the classic score is asked about. 1 turns it off.
    close_call: float = 0.1  # It is asked about those within this of the best.
    classic_weight: float = 0.4
    cohort: int = 5  # The runners-up who tell how much a probe resembles everyone.
    short_seconds: float = 2  # A longer probe raises an impostor's similarity.
    # For each normal quantile that more speakers add. It guards galleries far larger than any that is fitted on.
    bar_per_deviation: float = 0.03
    least_cohort: float = 0.1  # One speaker has no runners-up to show a shared microphone, so some is assumed.

    bar: float = 0.461  # What 5% of impostors reach, against one speaker with a short probe.
    bar_when_long: float = 0.131
    bar_per_cohort: float = 0.355
    deviation: float = 0.082  # Of an impostor's best similarity.

    def __post_init__(self) -> None:
        require_range("scoring.prior_pieces", self.prior_pieces, 1, limits.SPEAKERS)
        require_range("scoring.band_weight", self.band_weight, 0, 100)
        require_range("scoring.shortlist", self.shortlist, 1, 100)
        require_range("scoring.classic_weight", self.classic_weight, 0, 100)
        require_range("scoring.cohort", self.cohort, 1, 100)
        require_range("scoring.deviation", self.deviation, 1e-3, 10)
