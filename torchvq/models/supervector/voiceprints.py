"""The most accurate model: a supervector and a codebook for each speaker, whose scores are added.

The supervector holds up from one room or microphone to another, and the codebook on short clips.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.kernels import Kernels
from torchvq.models.base import SpeakerModels, Tensors, Trainer
from torchvq.models.supervector import training as supervector_training
from torchvq.models.supervector.extraction import supervectors, whitened
from torchvq.models.vq.codebooks import LBG, Codebooks

CODEBOOK_WEIGHT = 0.4
# Codebooks take every other frame, which halves their time at little cost in accuracy.
STEP = 2
# A codebook of N frames fits any voice worse by about this over the root of N, on a log scale.
HANDICAP = 1.0
# Whitened speech lies within this distance of the background, per feature. Tones and beeps lose what they exceed it by.
SPEECH_DISTANCE = 1.3
TINY = 1e-3  # Keeps the log of a distance finite.


@dataclass(frozen=True, eq=False)
class Voiceprints(SpeakerModels):
    vectors: Tensor  # (S, D)
    codewords: Tensor  # (S, M, d)
    handicaps: Tensor  # (S,)

    @cached_property
    def codebooks(self) -> tuple[Codebooks, Codebooks]:
        """The speakers', and the background's, which tells how hard a trial is for any codebook."""
        return Codebooks(self.codewords), Codebooks(self.shared["fine/means"][None])

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        rest, fewer = self._all_but_codebooks(trials, kernels)
        return _with_codebooks(rest, self.codebooks[0].score(fewer, kernels))

    def search(self, trials: Speech, kernels: Kernels, top: int, gains: Tensor) -> Tensor:
        rest, fewer = self._all_but_codebooks(trials, kernels)
        # The score falls as the log of the distortion, so the rest of it ranks speakers as a gain on that would.
        gains = (rest.amax(1, keepdim=True) - rest).div_(CODEBOOK_WEIGHT).exp_().mul_(gains)
        return _with_codebooks(rest, self.codebooks[0].search(fewer, kernels, top, gains))

    def _all_but_codebooks(self, trials: Speech, kernels: Kernels) -> tuple[Tensor, Speech]:
        """The (U, S) scores so far, and the frames that the speakers' codebooks have yet to meet."""
        frames = trials.joined
        fewer = Speech.ungrouped(whitened(frames.every(STEP), self.shared))
        usual = -self.codebooks[1].score(fewer, kernels)
        strangeness = (usual / frames.rows.shape[1] ** 0.5 - SPEECH_DISTANCE).clamp_(min=0)
        rest = torch.cat([vectors @ self.vectors.T for vectors in supervectors(frames, self.shared, kernels)])
        return rest.add_(self.handicaps + (usual + TINY).log_(), alpha=CODEBOOK_WEIGHT).sub_(strangeness), fewer


def _with_codebooks(rest: Tensor, codebook_scores: Tensor) -> Tensor:
    return rest.sub_((TINY - codebook_scores).log_(), alpha=CODEBOOK_WEIGHT)


@dataclass(frozen=True)
class Voiceprint(Trainer):
    name, loss = "voiceprint", LBG.loss
    cohort_share = 0.6  # Less than others need, as scores are already relative to the background.

    size: int = 64

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        return self.adapt_shared(self.fit_prior(speech, kernels), speech, kernels)

    def fit_prior(self, speech: Speech, kernels: Kernels) -> Tensors:
        return supervector_training.fit_prior(speech.joined, self.seed, kernels)

    def adapt_shared(self, prior: Tensors, speech: Speech, kernels: Kernels) -> Tensors:
        return supervector_training.adapt(speech.joined, prior, kernels)

    def guess_strangers(self, own_mean: Tensor, own_spread: Tensor) -> tuple[Tensor, Tensor]:
        """Zero is an average voice. Strangers at the same microphone spread a fifth of the way from there."""
        return torch.zeros_like(own_mean), 0.22 * own_mean.clamp(min=0.1)

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Voiceprints:
        frames = speech.joined
        vectors = torch.cat([*supervectors(frames, shared, kernels)])
        fewer = whitened(frames.every(STEP), shared)
        codebooks = LBG(self.size, iterations=4).fit(Speech.ungrouped(fewer), {}, kernels, losses)
        return Voiceprints(vectors, codebooks.codewords, HANDICAP * frames.lengths.to(vectors).rsqrt(), shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> Voiceprints:
        return Voiceprints(**stacked, shared=shared)
