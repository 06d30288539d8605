"""Mel-frequency cepstral coefficients."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.torchaudio_import import torchaudio
from torchvq.features.framing import FrameTransform
from torchvq.kernels import Kernels

POWER_FLOOR = 1e-10


class Names(NamedTuple):
    """What the user calls the settings that a message is about."""

    width: str
    filters: str


AS_SETTINGS = Names("feature.width", "feature.filters")
AS_ARGUMENTS = Names("n_mfcc", "n_mels")


def cepstral_basis(width: int, filters: int, names: Names = AS_SETTINGS) -> Tensor:
    """The orthonormal DCT-II, from coefficient 0 to `width`: (filters, width + 1)."""
    if width >= filters:
        remedy = f"set {names.filters} to {width + 1} or more"
        raise TorchVQError(f"{names.width}={width} needs more than {filters} mel filters: {remedy}")
    return torchaudio.functional.create_dct(width + 1, filters, "ortho")


class LogMel(FrameTransform):
    """The natural log of the power in HTK mel filters from 0 Hz to half the rate. The FFT is as long as the frame."""

    filterbank: Tensor  # (filters, bins)
    names = AS_SETTINGS

    def __init__(self, sample_rate: int, filters: int, frame_ms: float, hop_ms: float, backend: str = "auto") -> None:
        super().__init__(filters, sample_rate, frame_ms, hop_ms, backend)
        require_range(self.names.filters, filters, 2, limits.FILTERS)
        bins = self.framing.length // 2 + 1
        # An odd frame has no bin at half the rate, so the bins' own range is passed in place of the rate.
        self.frequencies = torch.arange(bins) * sample_rate / self.framing.length
        with warnings.catch_warnings(action="ignore"):
            span = round(2 * float(self.frequencies[-1]))
            filterbank = torchaudio.functional.melscale_fbanks(bins, 0.0, sample_rate / 2, filters, span)
        if not filterbank.any(0).all():
            remedy = "use fewer, or a larger frame_ms"
            raise TorchVQError(f"{self.names.filters}={filters} leaves some filters empty: {remedy}")
        self.register_buffer("filterbank", filterbank.T.contiguous(), persistent=False)

    def of_frames(self, frames: Tensor) -> Tensor:
        return self.kernels.log_powers(frames, self.filterbank, POWER_FLOOR)


class MFCC(LogMel):
    """Cepstral coefficients 1 to `n_mfcc` of `n_mels` log mel powers. The defaults are the first paper's.

    It gives gradients when its input needs them.
    """

    dct: Tensor
    names = AS_ARGUMENTS

    def __init__(
        self,
        sample_rate: int = 8000,
        n_mfcc: int = 12,
        n_mels: int = 19,
        frame_ms: float = 30,
        hop_ms: float = 20,
        backend: str = "auto",
    ) -> None:
        super().__init__(sample_rate, n_mels, frame_ms, hop_ms, backend)
        require_range(self.names.width, n_mfcc, 1, limits.FEATURE_WIDTH)
        self.width = n_mfcc
        self.register_buffer("dct", cepstral_basis(n_mfcc, n_mels, self.names)[:, 1:].contiguous(), persistent=False)

    def of_frames(self, frames: Tensor) -> Tensor:
        return self.kernels.log_powers(frames, self.filterbank, POWER_FLOOR, self.dct)

    def traceable(self, frames: Tensor) -> Tensor:
        return Kernels().log_powers(frames, self.filterbank, POWER_FLOOR, self.dct)


class MFCCOfSettings(MFCC):
    """As a front end builds it, whose users know the arguments by other names."""

    names = AS_SETTINGS
