"""The speaker encoder: waveforms to embeddings, on whichever form of the network suits the hardware."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from torchvq.core.isolation import isolated
from torchvq.core.memory import retry_in_smaller_chunks, workspace
from torchvq.core.ragged import Ragged, offsets_of
from torchvq.core.threads import map_on
from torchvq.features.filterbank import FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE, Filterbank, frame_count
from torchvq.kernels import Compute
from torchvq.models.encoder import campplus, weights
from torchvq.models.encoder.choice import choose_network
from torchvq.models.encoder.layers import TDNN_STRIDE

# A longer recording is the mean of near-equal pieces, so that memory does not grow with it.
PIECE_SAMPLES = 30 * SAMPLE_RATE
# A deviation needs two of the TDNN's frames.
LEAST_SAMPLES = FRAME_SAMPLES + TDNN_STRIDE * HOP_SAMPLES
# The largest activation: the stem's 32 channels at 80 frequencies.
FLOATS_PER_FRAME = 32 * 80


class Encoder:
    def __init__(self, file: Path, compute: Compute) -> None:
        self.compute = compute
        with isolated():
            self._filterbank = Filterbank(compute)
            self._network = choose_network(weights.read(file, compute.device), compute)

    @isolated()
    def __call__(self, waveforms: Sequence[Tensor]) -> Tensor:
        """Mono waveforms of any lengths, at 16 kHz and in -1 to 1 -> (B, 192) on the CPU, not normalised."""
        if not len(waveforms):
            return torch.empty(0, campplus.DIMENSIONS)
        pieces = [_cut_into_pieces(waveform.detach()) for waveform in waveforms]
        flat = [piece for own in pieces for piece in own]
        embeddings = retry_in_smaller_chunks(lambda: self._embed_pieces(flat))
        return Ragged(embeddings, offsets_of([len(own) for own in pieces])).reduce("mean")

    def _embed_pieces(self, pieces: list[Tensor]) -> Tensor:
        counts = [frame_count(len(piece)) for piece in pieces]
        outline = Ragged(torch.empty(sum(counts), 0), offsets_of(counts))
        batches = list(outline.similar_lengths(workspace(self.compute.device) // FLOATS_PER_FRAME))

        def embed(batch: Tensor) -> Tensor:
            return self._network(self._filterbank([pieces[index] for index in batch.tolist()]))

        # A CPU takes a batch on each core. A GPU's results stay there, so that it works while the next is gathered.
        embeddings = map_on(self.compute.device, embed, batches)
        return torch.cat(embeddings).cpu()[torch.cat(batches).argsort()]


def _cut_into_pieces(waveform: Tensor) -> Sequence[Tensor]:
    if len(waveform) < LEAST_SAMPLES:
        return [torch.nn.functional.pad(waveform, (0, LEAST_SAMPLES - len(waveform)))]
    return waveform.tensor_split(-(-len(waveform) // PIECE_SAMPLES))


def installed_encoder(compute: Compute) -> Encoder:
    return _load(weights.require_installed(), compute)


_load = cache(Encoder)
