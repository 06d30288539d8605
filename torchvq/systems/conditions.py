"""The conditions in which two recordings can be compared: four bands, from wide to narrow, and noise."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torchvq.core.errors import require_range
from torchvq.core.limits import HIGHEST_RATE
from torchvq.features.bandwidth import Band
from torchvq.features.wideband import Spectra
from torchvq.systems.noise import NoiseSettings

NAMES = ("wide", "medium", "narrow", "telephone", "noisy")
WIDE, MEDIUM, NARROW, TELEPHONE, NOISY = range(len(NAMES))
BANDS = (WIDE, MEDIUM, NARROW, TELEPHONE)
MOST_STRIDE = 10


@dataclass(frozen=True)
class Condition:
    low_hertz: float
    high_hertz: float
    width_share: float  # Of the feature's width, as a narrow band has less detail.

    def __post_init__(self) -> None:
        require_range("low_hertz", self.low_hertz, 0, HIGHEST_RATE)
        require_range("high_hertz", self.high_hertz, self.low_hertz, HIGHEST_RATE)
        require_range("width_share", self.width_share, 0, 1)

    def filters(self, spectra: Spectra) -> Tensor:
        """The indices of the mel filters that it uses. A band with too few for a cepstrum takes them all."""
        inside = (spectra.centres >= self.low_hertz) & (spectra.centres <= self.high_hertz)
        return (inside | (inside.sum() < 2)).nonzero()[:, 0]


@dataclass(frozen=True)
class ConditionSettings:
    wide: Condition = Condition(0, 7600, 1.0)
    medium: Condition = Condition(0, 5100, 0.9)
    narrow: Condition = Condition(0, 3600, 0.8)
    telephone: Condition = Condition(340, 3200, 0.6)
    noisy: Condition = Condition(0, 5100, 0.8)
    noise: NoiseSettings = field(default_factory=NoiseSettings)
    bass_hertz: float = 280  # A narrow recording that starts above this has only the telephone's band.
    least_hertz: float = 2800  # One that ends under this has none of the bands, and gets no name.
    band_seconds: float = 3  # A speaker has a band with this much speech in it, or with half of all they have.
    rare_stride: int = 2  # Neighbouring frames are much alike, so all but the commonest band take fewer.

    def __post_init__(self) -> None:
        require_range("conditions.rare_stride", self.rare_stride, 1, MOST_STRIDE)

    def __getitem__(self, condition: int) -> Condition:
        return getattr(self, NAMES[condition])

    def bands_within(self, measured: Band, spectra: Spectra) -> Tensor:
        """The widest band that each recording holds: (R,)."""
        tops = torch.tensor([self[band].high_hertz for band in BANDS[:TELEPHONE]]).clamp(max=spectra.centres[-1])
        widest = (measured.high[:, None] < tops).sum(1)
        # Many microphones cut some bass. With a sloping top too, it is a line's band-pass, which cuts more than shows.
        lacks_bass = measured.low > torch.where(measured.sheer, self.bass_hertz, 0)
        return widest.masked_fill((widest == NARROW) & lacks_bass, TELEPHONE)


def band_of(condition: int) -> int:
    """The band that a recording needs, to be heard in this condition."""
    return MEDIUM if condition == NOISY else condition
