"""Mel-frequency cepstral coefficients."""

import warnings

import torch
from torch import Tensor

from torchvq import limits
from torchvq.errors import TorchVQError, require_range
from torchvq.features.framing import FrameTransform
from torchvq.torchaudio_import import torchaudio

POWER_FLOOR = 1e-10


class MFCC(FrameTransform):
    """Coefficients 1 to `n_mfcc`: the orthonormal DCT-II of the natural log of `n_mels` HTK mel-filter powers.

    The defaults are the first paper's. The FFT is as long as the frame.
    """

    filterbank: Tensor
    dct: Tensor

    def __init__(
        self, sample_rate: int = 8000, n_mfcc: int = 12, n_mels: int = 19, frame_ms: float = 30, hop_ms: float = 20
    ) -> None:
        super().__init__(n_mfcc, sample_rate, frame_ms, hop_ms)
        require_range("filters", n_mels, 2, limits.FILTERS)
        if n_mfcc >= n_mels:
            raise TorchVQError(
                f"width={n_mfcc} needs more than {n_mels} mel filters: set filters to {n_mfcc + 1} or more"
            )
        length = self.framing.length
        with warnings.catch_warnings(action="ignore"):
            # An odd frame has no bin at half the rate, so the bins' range is passed in place of the rate.
            bins = length // 2 + 1
            top = (bins - 1) * sample_rate / length
            filterbank = torchaudio.functional.melscale_fbanks(bins, 0.0, sample_rate / 2, n_mels, round(2 * top))
        if not filterbank.any(0).all():
            raise TorchVQError(f"filters={n_mels} leaves some filters empty: use fewer, or a larger frame_ms")
        dct = torchaudio.functional.create_dct(n_mfcc + 1, n_mels, "ortho")[:, 1:]
        # Each row twice, for the squared real and imaginary parts of its bin.
        self.register_buffer("filterbank", filterbank.repeat_interleave(2, 0), persistent=False)
        self.register_buffer("dct", dct.contiguous(), persistent=False)

    def log_mel(self, frames: Tensor) -> Tensor:
        squares = torch.view_as_real(torch.fft.rfft(frames)).flatten(1).square_()
        return (squares @ self.filterbank).clamp_(min=POWER_FLOOR).log_()

    def of_frames(self, frames: Tensor) -> Tensor:
        return self.log_mel(frames) @ self.dct
