"""Framing, windowing and silence removal, shared by every feature."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from torchvq import limits
from torchvq.errors import TorchVQError, require_range
from torchvq.kernels.reference import workspace
from torchvq.ragged import Ragged, offsets_of, ranges


class Framing(nn.Module):
    """Whole frames only, with no padding, under a symmetric Hamming window."""

    window: Tensor

    def __init__(self, sample_rate: int, frame_ms: float, hop_ms: float) -> None:
        super().__init__()
        require_range("sample_rate", sample_rate, limits.LOWEST_RATE, limits.HIGHEST_RATE)
        require_range("frame_ms", frame_ms, 5, limits.FRAME_MS)
        require_range("hop_ms", hop_ms, 1, limits.FRAME_MS)
        self.length, self.hop = round(sample_rate * frame_ms / 1000), round(sample_rate * hop_ms / 1000)
        self.register_buffer("window", torch.hamming_window(self.length, periodic=False), persistent=False)

    def counts(self, samples: Tensor) -> Tensor:
        """Frames in waveforms of these lengths."""
        return ((samples - self.length) // self.hop + 1).clamp(min=0)

    def grid(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Ragged]:
        """A (G, length) view of overlapping frames over all the waveforms, and each waveform's rows in it."""
        samples = torch.tensor([len(waveform) for waveform in waveforms])
        # Each starts on a multiple of the hop, so that one strided view frames them all.
        gaps, zeros = (-samples % self.hop).tolist(), waveforms[0].new_zeros(max(self.length, self.hop))
        parts = [part for waveform, gap in zip(waveforms, gaps) for part in (waveform, zeros[:gap])]
        joined = torch.cat([*parts, zeros]).to(self.window.device)
        counts = self.counts(samples)
        rows = ranges(offsets_of(-(-samples // self.hop))[:-1], counts).to(joined.device)
        return joined.unfold(0, self.length, self.hop), Ragged(rows, offsets_of(counts))

    def map(self, transform: Callable[[Tensor], Tensor], grid: Tensor, rows: Tensor, width: int) -> Tensor:
        """`transform` on the windowed `rows` of `grid`, a cacheful at a time: -> (N, width)."""
        out, step = self.window.new_empty(len(rows), width), max(1, workspace(grid.device) // 2 // self.length)
        for start in range(0, len(rows), step):
            out[start : start + step] = transform(grid.index_select(0, rows[start : start + step]).mul_(self.window))
        return out


def drop_silence(grid: Tensor, rows: Ragged, share: float) -> Ragged:
    """The rows whose energy is at least `share` of their recording's mean frame energy."""
    energy = torch.linalg.vector_norm(grid, dim=1).square_()[rows.rows]
    floor = share * rows.with_rows(energy).reduce("mean")
    return rows.filter((energy >= floor[rows.owners]) & (energy > 0))


class FrameTransform(nn.Module):
    """A feature of single frames, as a module on waveforms."""

    def __init__(self, width: int, sample_rate: int, frame_ms: float, hop_ms: float) -> None:
        super().__init__()
        self.width, self.sample_rate, self.framing = width, sample_rate, Framing(sample_rate, frame_ms, hop_ms)

    def of_frames(self, frames: Tensor) -> Tensor:
        """Windowed frames (N, samples) -> (N, width)."""
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, waveform: Tensor) -> Tensor:
        """(..., samples) -> (..., width, frames), as in torchaudio. Silent frames are kept."""
        framing, samples = self.framing, waveform.shape[-1]
        if waveform.device != framing.window.device:
            raise TorchVQError(f"the waveform is on {waveform.device}: move the module there with .to()")
        count, leading = int(framing.counts(torch.tensor(samples))), waveform.shape[:-1]
        if not count or not waveform.numel():
            return framing.window.new_zeros(*leading, self.width, count)
        starts = torch.arange(leading.numel(), device=waveform.device)[:, None] * samples
        rows = (starts + torch.arange(count, device=waveform.device) * framing.hop).flatten()
        grid = waveform.to(framing.window.dtype).flatten().unfold(0, framing.length, 1)
        return framing.map(self.of_frames, grid, rows, self.width).view(*leading, count, self.width).mT
