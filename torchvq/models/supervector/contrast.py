"""Telling a voice from its surroundings, with decoys: the speaker's own speech, warped up and down in frequency.

Warping makes another person, who says the same words into the same microphone in the
same room. Whatever a probe shares with those surroundings, it shares with the decoys too. So a probe's cosine with
the speaker, less its cosine with the decoys, is near zero for an impostor from anywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.core.ragged import Speech
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.supervector.extraction import FINE, supervectors
from torchvq.models.supervector.voiceprints import Voiceprints

LARGEST_CODE = torch.iinfo(torch.int8).max


@dataclass(frozen=True)
class ContrastSettings:
    """warp: of the decoys' frequencies, up and down.
    covariance_weight: of the covariances beside the means, which follow the microphone more.
    spread: the deviation of impostors who were recorded where the speaker was.
    crowd_spread: the same in a gallery of very many speakers, whose UBM and NAP take away what voices share.
    half_crowd: the speakers at which the spread is halfway between the two.
    credit: deviations added to the score that the contrast bounds, since an impostor now has both to beat.
    """

    warp: float = 1.18
    covariance_weight: float = 2.0
    spread: float = 0.042
    crowd_spread: float = 0.022
    half_crowd: int = 18
    credit: float = 0.35

    def __post_init__(self) -> None:
        require_range("contrast.warp", self.warp, 1.01, 2)
        require_range("contrast.covariance_weight", self.covariance_weight, 0, 100)
        require_range("contrast.spread", self.spread, 1e-6, 1)
        require_range("contrast.crowd_spread", self.crowd_spread, 1e-6, 1)
        require_range("contrast.credit", self.credit, 0, 10)
        require_range("contrast.half_crowd", self.half_crowd, 1, limits.SPEAKERS)

    @property
    def warps(self) -> tuple[float, float]:
        return self.warp, 1 / self.warp

    def spread_among(self, speakers: int) -> float:
        crowding = speakers / (speakers + self.half_crowd)
        return self.spread + crowding * (self.crowd_spread - self.spread)


def fit_contrasts(
    models: Voiceprints, decoys: Sequence[Speech], settings: ContrastSettings, kernels: Kernels
) -> Tensors:
    """Each speaker's supervector less their decoys', as 8-bit `codes` (S, D) and their `steps` (S,)."""
    contrasts = models.vectors.clone()
    for decoy in decoys:
        vectors = torch.cat([*supervectors(decoy.joined, models.shared, models.settings, kernels)])
        contrasts.sub_(vectors, alpha=1 / len(decoys))
    covariances = contrasts[:, models.shared[FINE + "means"].numel() :]
    covariances.mul_(settings.covariance_weight)
    steps = contrasts.abs().amax(1).clamp(min=torch.finfo(contrasts.dtype).eps) / LARGEST_CODE
    return {"codes": contrasts.div_(steps[:, None]).round_().to(torch.int8), "steps": steps}


def contrast_scores(vectors: Tensor, speakers: Tensor, contrasts: Tensors) -> Tensor:
    """Supervectors (U, D), each against one of `speakers` (U,): (U,)."""
    codes = contrasts["codes"][speakers.cpu()].to(vectors)
    steps = contrasts["steps"][speakers.cpu()].to(vectors)
    return torch.linalg.vecdot(vectors, codes) * steps
