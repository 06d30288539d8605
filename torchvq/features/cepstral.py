"""The features of Afzal et al.: MFCC, LPC, and their sum and difference, frame by frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from torchvq.features.base import FEATURES, FeatureSettings, FrontEnd
from torchvq.features.framing import FrameTransform
from torchvq.features.lpc import LPC
from torchvq.features.mfcc import MFCCOfSettings
from torchvq.kernels import Compute

SIGNS = {
    "mfcc": {"mfcc": 1},
    "lpc": {"lpc": 1},
    "mfcc_plus_lpc": {"mfcc": 1, "lpc": 1},
    "mfcc_minus_lpc": {"mfcc": 1, "lpc": -1},
}


def signed_sum(name: str, term: Callable[[str], Tensor]) -> Tensor:
    """The feature `name`, from what `term` gives for "mfcc" and "lpc"."""
    return reduce(torch.add, (sign * term(part) for part, sign in SIGNS[name].items()))


@dataclass(frozen=True)
class CepstralSettings(FeatureSettings):
    name: str = "mfcc_minus_lpc"

    def build(self, compute: Compute) -> CepstralFrontEnd:
        return CepstralFrontEnd(self, compute)


class CepstralFrontEnd(FrontEnd):
    def __init__(self, settings: FeatureSettings, compute: Compute) -> None:
        super().__init__(settings, compute)
        self.terms = {part: self._transform(part).to(compute.device) for part in SIGNS[settings.name]}

    def _transform(self, part: str) -> FrameTransform:
        settings = self.settings
        framing = (settings.frame_ms, settings.hop_ms)
        if part == "lpc":
            return LPC(settings.sample_rate, settings.width, *framing, self.compute.backend)
        return MFCCOfSettings(settings.sample_rate, settings.width, settings.filters, *framing, self.compute.backend)

    def of_frames(self, frames: Tensor) -> Tensor:
        return signed_sum(self.settings.name, lambda part: self.terms[part].of_frames(frames))


for _name in SIGNS:
    FEATURES.add(_name, CepstralSettings(_name))
