"""Speaker encoders: waveforms to embeddings, whatever is behind them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from torchvq.core.threads import parallel_map
from torchvq.core.torchaudio_import import torchaudio
from torchvq.kernels import Compute
from torchvq.models.encoder.campplus import CamPlusPlus
from torchvq.models.encoder.weights import require_installed

SAMPLE_RATE = 16_000
FILTERS = 80


class Encoder:
    def __init__(self, file: Path, compute: Compute) -> None:
        self.compute = compute
        self.network = CamPlusPlus(torch.load(file, compute.device, weights_only=True))

    def __call__(self, waveforms: Sequence[Tensor]) -> Tensor:
        """Mono waveforms on the CPU, at 16 kHz and of 0.1 s or more -> (B, D) on the CPU, not normalised."""
        return torch.cat(parallel_map(self._embed, waveforms))

    def windows(self, waveform: Tensor, starts: Sequence[int], length: int) -> Tensor:
        """Embeddings (W, D) of `length` samples from each of `starts`, or of what is left at the end."""
        return self([waveform[start : start + length] for start in map(int, starts)])

    def _embed(self, waveform: Tensor) -> Tensor:
        frames = torchaudio.compliance.kaldi.fbank(waveform[None], num_mel_bins=FILTERS).to(self.compute.device)
        return self.network((frames - frames.mean(0))[None]).cpu()


def installed_encoder(compute: Compute) -> Encoder:
    return _load(require_installed(), compute)


_load = cache(Encoder)
