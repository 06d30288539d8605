"""The most accurate model: a supervector and a codebook for each speaker, whose scores are added.

The supervector holds up from one room or microphone to another, and the codebook on short clips.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchvq.kernels import Kernels
from torchvq.models import supervectors as long
from torchvq.models.base import SpeakerModels, Tensors, Trainer
from torchvq.models.codebooks import LBG, Codebooks
from torchvq.models.distances import fit_whitening
from torchvq.ragged import Ragged, Speech, offsets_of, spans

CODEBOOK_WEIGHT = 1.0
# Codebooks take every other frame, which halves their time and changes no answer.
STEP = 2
# A codebook of N frames fits any voice worse by about this over the root of N, on a log scale.
HANDICAP = 0.0
# Frames whose statistics are held at once.
BATCH = 1 << 15


def _whitened(frames: Ragged, shared: Tensors) -> Ragged:
    return frames.with_rows(torch.addmm(-shared["centre"] @ shared["whitening"], frames.rows, shared["whitening"]))


def _batches(frames: Ragged) -> list[Ragged]:
    return [frames.select(span) for span in spans(offsets_of(frames.lengths + 2 * long.COMPONENTS), BATCH)]


@dataclass(frozen=True, eq=False)
class Voiceprints(SpeakerModels):
    vectors: Tensor  # (S, D)
    codewords: Tensor  # (S, M, d)
    handicaps: Tensor  # (S,)

    @cached_property
    def codebooks(self) -> tuple[Codebooks, Codebooks]:
        """The speakers', and the background's, which tells how hard a trial is for any codebook."""
        return Codebooks(self.codewords), Codebooks(self.shared["means"][None])

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        frames = _whitened(trials.joined, self.shared)
        own, background = (part.score(Speech.ungrouped(frames.every(STEP)), kernels) - 1e-3 for part in self.codebooks)
        cosines = torch.cat([long.supervectors(part, self.shared, kernels) @ self.vectors.T for part in _batches(frames)])
        return cosines.add_((background / own).log_().add_(self.handicaps), alpha=CODEBOOK_WEIGHT)


@dataclass(frozen=True)
class Voiceprint(Trainer):
    name, loss = "voiceprint", LBG.loss

    size: int = 64

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        frames = speech.joined
        shared = fit_whitening("mahalanobis", frames, kernels) | {"centre": frames.rows.mean(0)}
        return self._fit_rest(_whitened(frames, shared), shared, None, kernels)

    def adapt_shared(self, prior: Tensors, speech: Speech, kernels: Kernels) -> Tensors:
        """`fit_shared` from a ready background, which a few speakers could not provide."""
        return self._fit_rest(_whitened(speech.joined, prior), prior, prior, kernels)

    def _fit_rest(self, frames: Ragged, shared: Tensors, prior: Tensors | None, kernels: Kernels) -> Tensors:
        shared = shared | long.fit_background(frames, prior, self.seed, kernels)
        shared["local"] = long.fit_local_whitening(frames, shared)
        return shared | long.fit_directions(frames, shared, kernels)

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Voiceprints:
        frames = _whitened(speech.joined, shared)
        vectors = torch.cat([long.supervectors(part, shared, kernels) for part in _batches(frames)])
        codebooks = LBG(self.size, iterations=4).fit(Speech.ungrouped(frames.every(STEP)), {}, kernels, losses)
        return Voiceprints(vectors, codebooks.codewords, HANDICAP * frames.lengths.to(vectors).rsqrt(), shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> Voiceprints:
        return Voiceprints(**stacked, shared=shared)
