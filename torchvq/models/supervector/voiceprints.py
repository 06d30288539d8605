"""Voiceprints: a GMM supervector and a codebook for each speaker, whose scores are added.

The supervector holds up from one room or microphone to another, and the codebook on short clips.

    score = cosine + codebook_weight * (log(UBM's distortion / speaker's distortion) + allowance) - non-speech penalty
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged, Speech, offsets_of
from torchvq.kernels import Kernels
from torchvq.models.base import TRAINERS, SpeakerModels, Tensors, Trainer
from torchvq.models.supervector import training
from torchvq.models.supervector.extraction import FINE, in_ubm_space, supervectors
from torchvq.models.supervector.settings import SupervectorSettings
from torchvq.models.vq.codebooks import LBG, Codebooks

LLOYD_STEPS = 4
# Keeps the log of a distortion finite.
TINY_DISTORTION = 1e-3
# Impostors at the same microphone spread this share of the way from zero to the targets' mean score.
IMPOSTOR_SPREAD = 0.22
LEAST_TARGET_SCORE = 0.1


@dataclass(frozen=True, eq=False)
class Embedded(Speech):
    """Probes that come with their supervectors."""

    vectors: Tensor  # (U, D)


@dataclass(frozen=True, eq=False)
class Voiceprints(SpeakerModels):
    vectors: Tensor  # (S, D), the supervectors
    codewords: Tensor  # (S, M, d)
    handicaps: Tensor  # (S,), each codebook's allowance for having had little speech
    settings: Voiceprint

    @cached_property
    def codebooks(self) -> Codebooks:
        return Codebooks(self.codewords)

    @cached_property
    def ubm_codebook(self) -> Codebooks:
        """The fine UBM's means, which tell how hard a probe is for any codebook."""
        return Codebooks(self.shared[FINE + "means"][None])

    def embedded(self, probes: Speech, window: int, kernels: Kernels) -> Embedded:
        """A probe of over `window` frames gets the mean of that many's supervectors, at even steps through it.

        A cosine grows with the probe's length, an impostor's too. The mean of several stays at the level of one.
        """
        frames = probes.joined
        counts = (-(-frames.lengths // window)).clamp(min=1)
        windows = Ragged(torch.empty(0), offsets_of(counts))
        owners = windows.owners
        lengths = frames.lengths[owners].clamp(max=window)
        shifts = (frames.lengths[owners] - lengths) * windows.positions // (counts[owners] - 1).clamp(min=1)
        excerpts = frames.excerpts(frames.offsets[owners] + shifts, lengths)
        vectors = torch.cat([*supervectors(excerpts, self.shared, self.settings, kernels)])
        means = vectors if len(vectors) == len(frames) else windows.with_rows(vectors).reduce("mean")
        return Embedded(probes.recordings, probes.groups, means)

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        frames = self.settings.codebook_frames(trials.joined, self.shared)
        partial_scores = self._partial_scores(trials, frames, kernels)
        return self._completed(partial_scores, self.codebooks.score(frames, kernels))

    def search(self, trials: Speech, kernels: Kernels, top: int, gains: Tensor) -> Tensor:
        frames = self.settings.codebook_frames(trials.joined, self.shared)
        partial_scores = self._partial_scores(trials, frames, kernels)
        # The score falls as the log of the distortion, so the rest of it ranks speakers as a gain on that would.
        shortfalls = partial_scores.amax(1, keepdim=True) - partial_scores
        gains = shortfalls.div_(self.settings.codebook_weight).exp_().mul_(gains)
        return self._completed(partial_scores, self.codebooks.search(frames, kernels, top, gains))

    def _partial_scores(self, probes: Speech, codebook_frames: Speech, kernels: Kernels) -> Tensor:
        """(U, S): every term but the speakers' own distortions, which are the costly one."""
        if isinstance(probes, Embedded):
            batches = iter([probes.vectors])
        else:
            batches = supervectors(probes.joined, self.shared, self.settings, kernels)
        cosines = torch.cat([vectors @ self.vectors.T for vectors in batches])

        ubm_distortions = -self.ubm_codebook.score(codebook_frames, kernels)
        expected_log_distortions = (ubm_distortions + TINY_DISTORTION).log_() + self.handicaps

        distance_per_feature = ubm_distortions / math.sqrt(probes.joined.rows.shape[1])
        non_speech_penalty = (distance_per_feature - self.settings.speech_distance).clamp_(min=0)
        return cosines.add_(expected_log_distortions, alpha=self.settings.codebook_weight).sub_(non_speech_penalty)

    def _completed(self, partial_scores: Tensor, codebook_scores: Tensor) -> Tensor:
        log_distortions = (TINY_DISTORTION - codebook_scores).log_()
        return partial_scores.sub_(log_distortions, alpha=self.settings.codebook_weight)


@dataclass(frozen=True)
class Voiceprint(Trainer, SupervectorSettings):
    """The columns of frames must run from broad to fine: see `SupervectorSettings`, which has more settings.

    codebook_weight: of the log ratio of distortions, beside the supervectors' cosine.
    codebook_stride: codebooks take one frame in this many. Two halves their time at little cost in accuracy.
    codebook_allowance: a codebook of N frames fits any voice worse by about this over the root of N, on a log scale.
    speech_distance: whitened speech is this near the UBM, per feature. Tones and beeps lose what they exceed it by.
    """

    name = "voiceprint"
    loss = LBG.loss
    cohort_share = 0.6  # Less than others need, as scores are already relative to the UBM.

    size: int = 64
    _: KW_ONLY
    codebook_weight: float = 0.4
    codebook_stride: int = 2
    codebook_allowance: float = 1.0
    speech_distance: float = 1.3

    def __post_init__(self) -> None:
        Trainer.__post_init__(self)
        SupervectorSettings.__post_init__(self)
        # Fast search takes exp(difference of cosines / weight), which a lower weight would overflow.
        require_range("model.codebook_weight", self.codebook_weight, 0.05, 100)
        require_range("model.codebook_stride", self.codebook_stride, 1, 100)
        require_range("model.codebook_allowance", self.codebook_allowance, 0, 10)
        require_range("model.speech_distance", self.speech_distance, 0, 1000)

    def fit_prior(self, speech: Speech, kernels: Kernels) -> Tensors:
        """The whitening and both UBMs, from these speakers alone."""
        return training.fit_prior(speech.joined, self.seed, self, kernels)

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        return self.adapt_shared(self.fit_prior(speech, kernels), speech, kernels)

    def adapt_shared(self, prior: Tensors, speech: Speech, kernels: Kernels) -> Tensors:
        return training.adapt(speech.joined, prior, self, kernels)

    def frozen_shared(self, prior: Tensors, kernels: Kernels) -> Tensors:
        """Shared parts from a prior alone, so that no speaker's model or score depends on who else is enrolled."""
        return training.freeze(prior, self)

    def guess_strangers(self, own_mean: Tensor, own_spread: Tensor) -> tuple[Tensor, Tensor]:
        """Zero is the score of an average voice."""
        return torch.zeros_like(own_mean), IMPOSTOR_SPREAD * own_mean.clamp(min=LEAST_TARGET_SCORE)

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Voiceprints:
        frames = speech.joined
        vectors = torch.cat([*supervectors(frames, shared, self, kernels)])
        lbg = LBG(self.size, iterations=LLOYD_STEPS)
        codebooks = lbg.fit(self.codebook_frames(frames, shared), {}, kernels, losses)
        allowances = self.codebook_allowance * frames.lengths.to(vectors).rsqrt()
        return Voiceprints(vectors, codebooks.codewords, allowances, self, shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> Voiceprints:
        return Voiceprints(**stacked, settings=self, shared=shared)

    def codebook_frames(self, frames: Ragged, shared: Tensors) -> Speech:
        """The frames that codebooks are trained on, or scored on."""
        return Speech.ungrouped(in_ubm_space(frames.every(self.codebook_stride), shared))


TRAINERS.add(Voiceprint.name, Voiceprint)
