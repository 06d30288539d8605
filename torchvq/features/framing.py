"""Framing, windowing and silence removal, shared by every feature."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from torchvq import limits
from torchvq.errors import TorchVQError, require_range
from torchvq.kernels import Kernels, choose_kernels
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

    @property
    def cacheful(self) -> int:
        """Frames to transform at once."""
        return max(1, workspace(self.window.device) // 2 // self.length)

    def grid(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Ragged]:
        """A (G, length) view of overlapping frames over all the waveforms, and each waveform's rows in it."""
        samples = torch.tensor([len(waveform) for waveform in waveforms])
        # Each starts on a multiple of the hop, so that one strided view frames them all.
        gaps, zeros = (-samples % self.hop).tolist(), waveforms[0].new_zeros(max(self.length, self.hop))
        parts = [part for waveform, gap in zip(waveforms, gaps) for part in (waveform, zeros[:gap])]
        joined = torch.cat([*parts, zeros]).to(self.window.device)
        counts = ((samples - self.length) // self.hop + 1).clamp(min=0)
        rows = ranges(offsets_of(-(-samples // self.hop))[:-1], counts).to(joined.device)
        return joined.unfold(0, self.length, self.hop), Ragged(rows, offsets_of(counts))

    def map(self, transform: Callable[[Tensor], Tensor], grid: Tensor, rows: Tensor, width: int) -> Tensor:
        """`transform` on the windowed `rows` of `grid`, a cacheful at a time: -> (N, width)."""
        out, step = self.window.new_empty(len(rows), width), self.cacheful
        for start in range(0, len(rows), step):
            out[start : start + step] = transform(grid.index_select(0, rows[start : start + step]).mul_(self.window))
        return out


def energies(grid: Tensor, rows: Ragged) -> Tensor:
    return torch.linalg.vector_norm(grid, dim=1).square_()[rows.rows]


def drop_silence(grid: Tensor, rows: Ragged, share: float) -> Ragged:
    """The rows whose energy is at least `share` of their recording's mean frame energy."""
    energy = energies(grid, rows)
    floor = share * rows.with_rows(energy).reduce("mean")
    return rows.filter((energy >= floor[rows.owners]) & (energy > 0))


class FrameTransform(nn.Module):
    """A feature of single frames, as a module on waveforms."""

    def __init__(self, width: int, sample_rate: int, frame_ms: float, hop_ms: float, backend: str) -> None:
        super().__init__()
        self.width, self.sample_rate, self.framing = width, sample_rate, Framing(sample_rate, frame_ms, hop_ms)
        self.backend = backend

    @property
    def kernels(self) -> Kernels:
        return choose_kernels(self.framing.window.device, self.backend)

    def of_frames(self, frames: Tensor) -> Tensor:
        """Windowed frames (N, samples) -> (N, width)."""
        raise NotImplementedError

    def forward(self, waveform: Tensor) -> Tensor:
        """(..., samples) -> (..., width, frames), as in torchaudio. Silent frames are kept, and no gradient is."""
        framing, (*leading, samples) = self.framing, waveform.shape
        window, count = framing.window, max(0, (samples - framing.length) // framing.hop + 1)
        if waveform.device != window.device:
            raise TorchVQError(f"the waveform is on {waveform.device}: move the module there with .to()")
        if not count or not waveform.numel():
            return window.new_zeros(*leading, self.width, count)
        grid = waveform.detach().to(window.dtype).reshape(-1, samples).unfold(1, framing.length, framing.hop)
        step = framing.cacheful
        rows = max(1, step // count)
        parts = [
            self.of_frames((grid[row : row + rows, start : start + step] * window).flatten(0, 1))
            for row in range(0, len(grid), rows)
            for start in range(0, count, step)
        ]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(*leading, count, self.width).mT
