"""Kaldi's log mel filterbank (`compute-fbank-feats`), at its defaults but with 80 filters and no dither."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, offsets_of
from torchvq.core.torchaudio_import import torchaudio
from torchvq.kernels import Compute

SAMPLE_RATE = 16_000
FILTERS = 80
FRAME_SAMPLES = 400
HOP_SAMPLES = 160
FFT_SAMPLES = 512
LOWEST_HZ = 20
PREEMPHASIS = 0.97
POVEY_EXPONENT = 0.85
POWER_FLOOR = torch.finfo(torch.float32).eps


def frame_count(samples: int) -> int:
    return max(0, (samples - FRAME_SAMPLES) // HOP_SAMPLES + 1)


class Filterbank:
    def __init__(self, compute: Compute) -> None:
        self.kernels = compute.kernels
        self.window = torch.hann_window(FRAME_SAMPLES, periodic=False, device=compute.device) ** POVEY_EXPONENT
        without_warping = {"vtln_low": 0.0, "vtln_high": 0.0, "vtln_warp_factor": 1.0}
        filters, _ = torchaudio.compliance.kaldi.get_mel_banks(
            FILTERS, FFT_SAMPLES, SAMPLE_RATE, LOWEST_HZ, SAMPLE_RATE / 2, **without_warping
        )
        # Kaldi leaves out the bin at half the rate.
        self.filters = torch.nn.functional.pad(filters, (0, 1)).to(compute.device)

    def __call__(self, waveforms: Sequence[Tensor]) -> Ragged:
        """Mono waveforms at 16 kHz, each of a frame or more -> their (frames, 80), on the device."""
        counts = [frame_count(len(waveform)) for waveform in waveforms]
        firsts = accumulate((len(waveform) for waveform in waveforms), initial=0)
        starts = np.concatenate([first + HOP_SAMPLES * np.arange(count) for first, count in zip(firsts, counts)])
        joined = torch.cat(list(waveforms)).to(self.window)
        frames = joined.unfold(0, FRAME_SAMPLES, 1).index_select(0, torch.from_numpy(starts).to(joined.device))
        return Ragged(self._of_frames(frames), offsets_of(counts))

    def _of_frames(self, frames: Tensor) -> Tensor:
        centred = frames.sub_(frames.mean(1, keepdim=True))
        padded = frames.new_zeros(len(frames), FFT_SAMPLES)
        # The window is zero at the first sample, which alone has none before it.
        emphasised = padded[:, 1:FRAME_SAMPLES]
        torch.sub(centred[:, 1:], centred[:, :-1], alpha=PREEMPHASIS, out=emphasised)
        emphasised *= self.window[1:]
        return self.kernels.log_powers(padded, self.filters, POWER_FLOOR)
