"""Viterbi training of all speakers' hidden Markov models at once: align frames to states, re-estimate, repeat.

This is the segmental k-means of Juang and Rabiner (1990).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from torchvq.core.errors import TorchVQError, require_choice, require_range
from torchvq.core.ragged import Ragged, Speech, offsets_of
from torchvq.kernels import Kernels, choose_kernels
from torchvq.kernels.reference import with_squares
from torchvq.models.base import TRAINERS, Tensors
from torchvq.models.gmm.likelihood import LikelihoodTrainer, Units
from torchvq.models.gmm.mixtures import Mixtures, clusters, em_step, first_mixtures
from torchvq.models.gmm.statistics import floored_shares
from torchvq.models.hmm.chains import DiscreteHMMs, HiddenMarkovModels, MixtureHMMs, nearest, quantize

MOST_STATES = 64


@dataclass(frozen=True)
class HMM(LikelihoodTrainer):
    """`size` is a speaker's components, shared evenly among its states and rounded up, or the shared codewords."""

    name = "hmm"
    loss = "best_path_negative_log_likelihood"

    states: int = 4
    emissions: str = "mixture"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("model.states", self.states, 1, MOST_STATES)
        require_choice("model.emissions", self.emissions, ("mixture", "discrete"))

    def fit_recordings(self, speakers: Sequence[Sequence[Tensor]]) -> HiddenMarkovModels:
        """On plain tensors: for each speaker, a list of recordings (T, d)."""
        recordings = [torch.as_tensor(frames).detach().float() for own in speakers for frames in own]
        all_matrices = all(frames.dim() == 2 and frames.numel() for frames in recordings)
        widths = {frames.shape[1:] for frames in recordings}
        if not all_matrices or len(widths) != 1 or not all(map(len, speakers)):
            raise TorchVQError("give each speaker a list of (T, d) recordings of one width d, none of them empty")
        speech = Speech(Ragged.pack(recordings), offsets_of([len(own) for own in speakers]))
        kernels = choose_kernels(recordings[0].device)
        return self.fit(speech, self.fit_shared(speech, kernels), kernels, [])

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        if self.emissions == "mixture":
            return {}
        everyone = Ragged.pack([speech.recordings.rows])
        return {"codebook": clusters(everyone, self.size, self.seed, kernels)[0]}

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> HiddenMarkovModels:
        frames, units = Units.standardise(speech.joined, kernels)
        path = nearest(frames, clusters(frames, self.states, self.seed, kernels), kernels)
        if self.emissions == "discrete":
            symbols = speech.with_rows(quantize(speech.recordings.rows, shared["codebook"], kernels))
            discrete = self._discrete(symbols, path)
            losses += self.converge(discrete, symbols, partial(self._discrete_step, kernels))
            return replace(discrete, shared=shared)
        models = self._mixed(speech, path, self._first_mixtures(frames, path, kernels))
        squared = speech.with_rows(with_squares(frames.rows))
        curve = self.converge(models, squared, partial(self._mixture_step, kernels))
        losses += units.restore_losses(curve)
        means, variances = units.restore(models.means, models.variances)
        return replace(models, means=means, variances=variances, shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> HiddenMarkovModels:
        kind = MixtureHMMs if self.emissions == "mixture" else DiscreteHMMs
        return kind(**stacked, shared=shared)

    def _first_mixtures(self, frames: Ragged, path: Tensor, kernels: Kernels) -> Mixtures:
        """Of all S * K states. A state that no frame visits starts from one frame of its speaker."""
        by_state = self._by_state(frames, path)
        speaker_starts = frames.offsets[:-1].repeat_interleave(self.states)
        starts = by_state.offsets[:-1].where(by_state.lengths > 0, speaker_starts)
        never_empty = by_state.excerpts(starts, by_state.lengths.clamp(min=1))
        return first_mixtures(never_empty, math.ceil(self.size / self.states), self, kernels)

    def _mixture_step(self, kernels: Kernels, models: MixtureHMMs, squared: Speech) -> tuple[MixtureHMMs, Tensor]:
        slopes, biases = (part.unflatten(0, models.start.shape) for part in models.mixtures.linear_form())
        emissions = kernels.own_log_sum_exp(squared.joined, slopes, biases)
        path, totals = _align(models, squared, emissions, kernels)
        _, plain_rows = squared.joined.rows.chunk(2, 1)
        frames = squared.joined.with_rows(plain_rows)
        mixtures, _ = em_step(models.mixtures, self._by_state(frames, path), self, kernels)
        return self._mixed(squared, path, mixtures), totals

    def _discrete_step(self, kernels: Kernels, models: DiscreteHMMs, symbols: Speech) -> tuple[DiscreteHMMs, Tensor]:
        emissions = models.weights[symbols.joined.owners, :, symbols.joined.rows].log()
        path, totals = _align(models, symbols, emissions, kernels)
        return self._discrete(symbols, path), totals

    def _mixed(self, speech: Speech, path: Tensor, mixtures: Mixtures) -> MixtureHMMs:
        by_speaker = (values.unflatten(0, (len(speech), -1)).contiguous() for values in mixtures.stacked.values())
        return MixtureHMMs(*self._chain(speech, path), *by_speaker)

    def _discrete(self, symbols: Speech, path: Tensor) -> DiscreteHMMs:
        frames = symbols.joined
        counts = _tally((frames.owners, path, frames.rows), (len(frames), self.states, self.size))
        return DiscreteHMMs(*self._chain(symbols, path), floored_shares(counts, self.weight_floor))

    def _chain(self, speech: Speech, path: Tensor) -> tuple[Tensor, Tensor]:
        """Start and transition probabilities. A recording's first frame comes from an extra state, the start."""
        before = path.roll(1).where(speech.recordings.positions > 0, self.states)
        counts = _tally((speech.joined.owners, before, path), (len(speech), self.states + 1, self.states))
        shares = floored_shares(counts, self.weight_floor)
        return shares[:, -1].contiguous(), shares[:, :-1].contiguous()

    def _by_state(self, frames: Ragged, path: Tensor) -> Ragged:
        """The rows of each of the S * K states."""
        states = (frames.owners * self.states + path).int()
        lengths = states.bincount(minlength=len(frames) * self.states)
        return Ragged(frames.rows.index_select(0, states.argsort(stable=True)), offsets_of(lengths))


def _align(models: HiddenMarkovModels, speech: Speech, emissions: Tensor, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """Each frame's state on its recording's best path, and the sum of each speaker's log-probabilities."""
    owners = speech.by_group(emissions).owners
    log_start = models.start.log()[owners]
    log_transitions = models.transitions.log()[owners]
    path, totals = kernels.viterbi(speech.recordings.with_rows(emissions), log_start, log_transitions)
    return path, speech.by_group(totals.double()).reduce("sum")


def _tally(indices: tuple[Tensor, Tensor, Tensor], shape: tuple[int, int, int]) -> Tensor:
    """How often each triple of indices occurs."""
    flat = (indices[0] * shape[1] + indices[1]) * shape[2] + indices[2]
    return flat.bincount(minlength=math.prod(shape)).view(shape)


TRAINERS.add(HMM.name, HMM)
