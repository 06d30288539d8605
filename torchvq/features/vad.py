"""Voice activity detection: where a recording holds speech, and not room tone, machines or music.

Left to run, Silero's LSTM settles on "no speech" during music and then misses the first words after it. So audio is
cut into blocks of half a second, and each block is heard twice: from a blank state, and after the block before it.
The first hearing is quick to notice speech, and the second is harder to fool. As no block depends on more than its
neighbour, all of them go through the network together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from torchvq.core.errors import require_range
from torchvq.core.isolation import isolated
from torchvq.core.threads import parallel_map
from torchvq.features.silero import CHUNK, CONTEXT, SAMPLE_RATE, installed_silero

BLOCK_CHUNKS = 16
BLOCK = BLOCK_CHUNKS * CHUNK
BATCH_BLOCKS = 48
SURROUNDINGS_SECONDS = 1.0
# The columns of evidence: a chunk's probability of speech at each hearing, and its energy.
AFRESH, IN_CONTEXT, ENERGY = COLUMNS = range(3)


@dataclass(frozen=True)
class VadSettings:
    """Hysteresis: a span lasts while speech is plausible, and counts if it is confident for long enough."""

    plausible: float = 0.35
    confident: float = 0.85
    min_confident_seconds: float = 0.1
    brief_seconds: float = 0.4  # A span with less confidence than this must also stand out of the sound around it,
    brief_contrast: float = 2.0  # by this ratio of energies.
    margin_seconds: float = 0.1  # Added on each side, for weak first and last sounds.

    def __post_init__(self) -> None:
        require_range("vad.plausible", self.plausible, 0, 1)
        require_range("vad.confident", self.confident, self.plausible, 1)
        require_range("vad.min_confident_seconds", self.min_confident_seconds, 0, 10)
        require_range("vad.brief_seconds", self.brief_seconds, 0, 10)
        require_range("vad.brief_contrast", self.brief_contrast, 0, 1000)
        require_range("vad.margin_seconds", self.margin_seconds, 0, 10)


def speech_spans(waveforms: Sequence[Tensor], settings: VadSettings) -> list[Tensor]:
    """Peak-normalised 16 kHz waveforms on the CPU -> for each, (K, 2) samples where speech starts and ends."""
    return [
        torch.from_numpy(find_spans(evidence, settings).clip(0, len(waveform)))
        for waveform, evidence in zip(waveforms, speech_evidence(waveforms))
    ]


def speech_only(waveform: Tensor, spans: Tensor) -> Tensor:
    """The spans' samples, joined."""
    return torch.cat([waveform[:0], *(waveform[start:end] for start, end in spans.tolist())])


def find_spans(evidence: NDArray, settings: VadSettings) -> NDArray:
    """(T, 3) of `speech_evidence` -> (K, 2) samples, in order and apart. Margins may pass the audio's ends."""
    plausible = speech_probability(evidence) > settings.plausible
    runs = np.flatnonzero(np.diff(plausible, prepend=False, append=False)).reshape(-1, 2)
    confident_so_far = np.cumsum(np.append(False, evidence[:, IN_CONTEXT] > settings.confident))
    confident_chunks = np.diff(confident_so_far[runs])[:, 0]
    confirmed = confident_chunks >= _chunks_in(settings.min_confident_seconds)
    brief = confident_chunks < _chunks_in(settings.brief_seconds)
    for index in np.flatnonzero(confirmed & brief):
        confirmed[index] = _stands_out(evidence[:, ENERGY], plausible, runs[index], settings)
    margin = round(settings.margin_seconds * SAMPLE_RATE)
    starts = runs[confirmed, 0] * CHUNK - margin
    ends = runs[confirmed, 1] * CHUNK + margin
    touching = np.flatnonzero(starts[1:] <= ends[:-1])
    return np.column_stack([np.delete(starts, touching + 1), np.delete(ends, touching)])


def speech_probability(evidence: NDArray) -> NDArray:
    """(T, 3) -> (T,), by whichever hearing is surer."""
    return np.maximum(evidence[:, AFRESH], evidence[:, IN_CONTEXT])


def _stands_out(energies: NDArray, plausible: NDArray, run: NDArray, settings: VadSettings) -> bool:
    """Whether it is louder than the non-speech on one side. A word is, and a note that passes for one is not."""
    start, end = run
    reach = _chunks_in(SURROUNDINGS_SECONDS)
    sides = (slice(max(0, start - reach), start), slice(end, end + reach))
    backgrounds = [energies[side][~plausible[side]] for side in sides]
    quieter = min(background.mean() if len(background) else 0 for background in backgrounds)
    return bool(energies[start:end].mean() > settings.brief_contrast * quieter)


def _chunks_in(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE / CHUNK)


def speech_evidence(waveforms: Sequence[Tensor]) -> list[NDArray]:
    """For each waveform, (T, 3): a row of COLUMNS for each of its chunks."""
    blocks = [_Block(waveform, start) for waveform in waveforms for start in range(0, len(waveform), BLOCK)]
    heard = _hear(blocks, first=0)
    ends = np.cumsum([-(-len(waveform) // BLOCK) * BLOCK_CHUNKS for waveform in waveforms], dtype=int)
    return [rows[: -(-len(waveform) // CHUNK)] for waveform, rows in zip(waveforms, np.split(heard, ends))]


class VadStream:
    """`speech_evidence` of a waveform that comes in pieces, a block at a time."""

    def __init__(self) -> None:
        self._samples = torch.zeros(0, dtype=torch.float32, device="cpu")
        self._blocks_heard = 0  # Of those still held, which the next block depends on.

    def push(self, samples: Tensor, last: bool = False) -> NDArray:
        """(T, 3) for the blocks that `samples` complete, or for all that is left."""
        held = torch.cat([self._samples, samples])
        end = len(held) if last else len(held) // BLOCK * BLOCK
        blocks = [_Block(held, start) for start in range(0, end, BLOCK)]
        heard = _hear(blocks, self._blocks_heard)[: -(-end // CHUNK) - self._blocks_heard * BLOCK_CHUNKS]
        self._blocks_heard = min(len(blocks), 2)  # The older one gives the newer its context samples.
        self._samples = held[(len(blocks) - self._blocks_heard) * BLOCK :].clone()
        return heard


class _Block(NamedTuple):
    waveform: Tensor
    start: int

    def samples(self) -> Tensor:
        """(CONTEXT + BLOCK,), with zeros beyond the waveform's ends."""
        samples = self.waveform[max(self.start - CONTEXT, 0) : self.start + BLOCK]
        before = 0 if self.start else CONTEXT
        after = CONTEXT + BLOCK - before - len(samples)
        return functional.pad(samples, (before, after)) if before or after else samples


@isolated()
def _hear(blocks: list[_Block], first: int) -> NDArray:
    """(N * BLOCK_CHUNKS, 3) for the blocks from `first` on."""

    def hear_from(start: int) -> NDArray:
        lead = 1 if blocks[start].start else 0
        return _hear_batch(blocks[start - lead : start + BATCH_BLOCKS])[lead * BLOCK_CHUNKS :]

    batches = parallel_map(hear_from, range(first, len(blocks), BATCH_BLOCKS))
    return np.concatenate([np.zeros((0, len(COLUMNS)), np.float32), *batches])


@torch.inference_mode()
def _hear_batch(blocks: list[_Block]) -> NDArray:
    network = installed_silero()
    samples = torch.stack([block.samples() for block in blocks])
    chunks = samples.unfold(1, CONTEXT + CHUNK, CHUNK).transpose(0, 1)
    encoded = network.encode(chunks.flatten(0, 1)).unflatten(0, (BLOCK_CHUNKS, -1))
    afresh, (hidden, cell) = network.decode(encoded)
    follows_another = torch.tensor([[block.start > 0] for block in blocks])
    inherited = (hidden.roll(1, 1) * follows_another, cell.roll(1, 1) * follows_another)
    in_context, _ = network.decode(encoded, inherited)
    energies = torch.linalg.vector_norm(chunks[..., CONTEXT:], dim=2).square_()
    return torch.stack([afresh.T, in_context.T, energies.T], 2).flatten(0, 1).numpy()
