"""Framing, windowing and silence removal, shared by every feature."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.isolation import isolated
from torchvq.core.ragged import Ragged, offsets_of, ranges
from torchvq.kernels import Kernels, choose_kernels


class Framing(nn.Module):
    """Whole frames only, with no padding, under a symmetric Hamming window."""

    window: Tensor

    def __init__(self, sample_rate: int, frame_ms: float, hop_ms: float) -> None:
        super().__init__()
        require_range("sample_rate", sample_rate, limits.LOWEST_RATE, limits.HIGHEST_RATE)
        require_range("frame_ms", frame_ms, 5, limits.FRAME_MS)
        require_range("hop_ms", hop_ms, 1, limits.FRAME_MS)
        self.length = round(sample_rate * frame_ms / 1000)
        self.hop = round(sample_rate * hop_ms / 1000)
        self.register_buffer("window", torch.hamming_window(self.length, periodic=False), persistent=False)

    def join(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Ragged, Tensor]:
        """The waveforms end to end, where each one's frames start in that (in hops), and the frames' energies."""
        samples = torch.tensor([len(waveform) for waveform in waveforms])
        # Each starts on a multiple of the hop, so that one strided view frames them all.
        gaps = (-samples % self.hop).tolist()
        zeros = waveforms[0].new_zeros(max(self.length, self.hop))
        parts = [part for waveform, gap in zip(waveforms, gaps) for part in (waveform, zeros[:gap])]
        joined = torch.cat([*parts, zeros]).to(self.window.device)
        counts = ((samples - self.length) // self.hop + 1).clamp(min=0)
        rows = ranges(offsets_of(-(-samples // self.hop))[:-1], counts).to(joined.device)
        energies = torch.linalg.vector_norm(joined.unfold(0, self.length, self.hop), dim=1).square_()[rows]
        return joined, Ragged(rows, offsets_of(counts)), energies


def drop_silence(rows: Ragged, energy: Tensor, share: float) -> Ragged:
    """The rows whose energy is at least `share` of their recording's mean frame energy."""
    floor = share * rows.with_rows(energy).reduce("mean")
    return rows.filter((energy >= floor[rows.owners]) & (energy > 0))


class FrameTransform(nn.Module):
    """A feature of single frames, as a module on waveforms."""

    def __init__(self, width: int, sample_rate: int, frame_ms: float, hop_ms: float, backend: str) -> None:
        super().__init__()
        self.width = width
        self.sample_rate = sample_rate
        self.framing = Framing(sample_rate, frame_ms, hop_ms)
        self.backend = backend

    @property
    def kernels(self) -> Kernels:
        return choose_kernels(self.framing.window.device, self.backend)

    def of_frames(self, frames: Tensor) -> Tensor:
        """Windowed frames (N, samples) -> (N, width)."""
        raise NotImplementedError

    def traceable(self, frames: Tensor) -> Tensor:
        """`of_frames` in plain torch, which autograd, `torch.export` and `torch.compile` can follow."""
        raise NotImplementedError

    def forward(self, waveform: Tensor) -> Tensor:
        """(..., samples) -> (..., width, frames), as in torchaudio. Silent frames are kept."""
        window = self.framing.window
        if waveform.device != window.device:
            raise TorchVQError(f"the waveform is on {waveform.device}: move the module there with .to()")
        if waveform.shape[-1] < self.framing.length or not waveform.numel():
            count = max(0, (waveform.shape[-1] - self.framing.length) // self.framing.hop + 1)
            return window.new_zeros(*waveform.shape[:-1], self.width, count)
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or needs_gradient(waveform):
            return self._in_plain_torch(waveform.to(window.dtype)).mT
        return self._in_kernels(waveform.detach().to(window.dtype)).mT

    def _in_plain_torch(self, waveform: Tensor) -> Tensor:
        frames = waveform.unfold(-1, self.framing.length, self.framing.hop) * self.framing.window
        return self.traceable(frames.reshape(-1, self.framing.length)).reshape(*frames.shape[:-1], self.width)

    @isolated()
    def _in_kernels(self, waveform: Tensor) -> Tensor:
        framing = self.framing
        *leading, samples = waveform.shape
        joined = waveform.contiguous().view(-1)
        # NumPy on the CPU: torch would wake its threads, which then spin against the kernels' own.
        arange = np.arange if joined.is_cpu else partial(torch.arange, device=joined.device)
        places = arange(0, len(joined), samples)[:, None] + arange(0, samples - framing.length + 1, framing.hop)
        starts = torch.as_tensor(places, device=joined.device).view(-1)
        features = self.kernels.map_frames(self.of_frames, joined, starts, framing.window, self.width)
        return features.view(*leading, -1, self.width)


def needs_gradient(waveform: Tensor) -> bool:
    return waveform.requires_grad and torch.is_grad_enabled()
