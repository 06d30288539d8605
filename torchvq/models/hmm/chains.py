"""Ergodic hidden Markov models, one a speaker: scoring, decoding and sampling. Each recording starts afresh.

The forward and Viterbi algorithms are as in Rabiner (1989).
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor

from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged, Speech, offsets_of, spans
from torchvq.kernels import Kernels, choose_kernels
from torchvq.kernels.reference import Cells, with_squares
from torchvq.models.base import SpeakerModels
from torchvq.models.gmm.mixtures import LOG_ZERO, PIECE_FRAMES, Mixtures

LONGEST_SAMPLE = 10_000_000
# Scoring takes few enough frames at a time to leave room for this many speakers' emissions.
SPEAKERS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class HiddenMarkovModels(SpeakerModels):
    start: Tensor  # (S, K)
    transitions: Tensor  # (S, K from, K to)
    weights: Tensor  # (S, K, M), of each state's components or codewords

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def observe(self, rows: Tensor, kernels: Kernels) -> Tensor:
        """Frames (N, d), in the form that `emissions` takes."""

    @abstractmethod
    def emissions(self, observed: Tensor, speakers: slice, kernels: Kernels) -> Tensor:
        """The log-likelihood of each frame in each state of some speakers: (N, K, s)."""

    @abstractmethod
    def emit(self, speaker: int, states: Tensor, picks: Tensor, generator: Generator) -> Tensor:
        """Frames (T, d) from the component or codeword picked in each state."""

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        recordings = trials.recordings
        states = self.start.shape[1]
        most_pairs = 2 * workspace(self.start.device) // states  # Of a frame and a speaker.
        log_likelihoods = self.start.new_empty(len(recordings), len(self))
        for span in spans(recordings.offsets, most_pairs // min(len(self), SPEAKERS_AT_ONCE)):
            part = recordings.select(span)
            observed = self.observe(part.rows, kernels)
            batch = max(1, most_pairs // max(1, len(part.rows)))
            for first in range(0, len(self), batch):
                some = slice(first, first + batch)
                emissions = part.with_rows(self.emissions(observed, some, kernels))
                log_likelihoods[span, some] = kernels.forward(emissions, self.start[some], self.transitions[some])
        totals = trials.by_group(log_likelihoods).reduce("sum")
        return totals.div_(trials.joined.lengths.to(totals)[:, None])

    def decode(self, frames: Tensor, speaker: int = 0) -> tuple[Tensor, float]:
        """The likeliest states (T,) of one recording (T, d) under one speaker, and that path's log-probability."""
        require_range("speaker", speaker, 0, len(self) - 1)
        frames = torch.as_tensor(frames).detach().to(self.start)
        if frames.shape[1:] != (self.width,) or not len(frames) or not frames.isfinite().all():
            raise TorchVQError(f"frames must be finite, with shape (T, {self.width}) and at least one row")
        kernels = choose_kernels(frames.device)
        one = slice(speaker, speaker + 1)
        observed = self.observe(frames, kernels)
        emissions = Ragged.pack([self.emissions(observed, one, kernels)[..., 0]])
        states, totals = kernels.viterbi(emissions, self.start[one].log(), self.transitions[one].log())
        return states, float(totals)

    def sample(self, length: int, speaker: int = 0, seed: int = 0) -> tuple[Tensor, Tensor]:
        """One recording's frames (length, d) and states (length,), on the CPU. A discrete model emits codewords."""
        require_range("speaker", speaker, 0, len(self) - 1)
        require_range("length", length, 1, LONGEST_SAMPLE)
        generator = Generator().manual_seed(seed)
        # The start is a last row of the transitions, as if from a state before the first.
        chances = torch.cat([self.transitions[speaker], self.start[speaker, None]])
        edges = chances.cumsum(1)[:, :-1].tolist()
        path = [-1]
        for draw in torch.rand(length, generator=generator).tolist():
            path.append(bisect(edges[path[-1]], draw))
        states = torch.tensor(path[1:])
        picks = torch.empty(length, dtype=torch.int64)
        for state, count in zip(*states.unique(return_counts=True)):
            weights = self.weights[speaker, state].cpu()
            picks[states == state] = torch.multinomial(weights, int(count), replacement=True, generator=generator)
        return self.emit(speaker, states, picks, generator), states


@dataclass(frozen=True, eq=False)
class MixtureHMMs(HiddenMarkovModels):
    means: Tensor  # (S, K, M, d)
    variances: Tensor  # (S, K, M, d)

    @property
    def width(self) -> int:
        return self.means.shape[3]

    @cached_property
    def mixtures(self) -> Mixtures:
        """Of all S * K states."""
        return Mixtures(*(values.flatten(0, 1) for values in (self.weights, self.means, self.variances)))

    def observe(self, rows: Tensor, kernels: Kernels) -> Tensor:
        return with_squares(rows - self.mixtures.centre)

    def emissions(self, observed: Tensor, speakers: slice, kernels: Kernels) -> Tensor:
        def state_major(part: Tensor) -> Tensor:
            """(S * K, ...) -> (K * s, ...)."""
            return part.unflatten(0, self.start.shape)[speakers].transpose(0, 1).flatten(0, 1)

        slopes, biases = self.mixtures.centred_form
        by_state = kernels.log_sum_exp(observed, None, state_major(slopes), state_major(biases))
        return by_state.contiguous().unflatten(1, (self.start.shape[1], -1))

    def emit(self, speaker: int, states: Tensor, picks: Tensor, generator: Generator) -> Tensor:
        means = self.means[speaker].cpu()[states, picks]
        variances = self.variances[speaker].cpu()[states, picks]
        return torch.normal(means, variances.sqrt(), generator=generator)


@dataclass(frozen=True, eq=False)
class DiscreteHMMs(HiddenMarkovModels):
    """A frame is observed as its nearest codeword in `shared["codebook"]`, (M, d)."""

    @property
    def width(self) -> int:
        return self.shared["codebook"].shape[1]

    @cached_property
    def log_weights(self) -> Tensor:
        """(M, K, S)."""
        return self.weights.permute(2, 1, 0).contiguous().log().clamp_(min=LOG_ZERO)

    def observe(self, rows: Tensor, kernels: Kernels) -> Tensor:
        return quantize(rows, self.shared["codebook"], kernels)

    def emissions(self, observed: Tensor, speakers: slice, kernels: Kernels) -> Tensor:
        return self.log_weights[..., speakers].index_select(0, observed)

    def emit(self, speaker: int, states: Tensor, picks: Tensor, generator: Generator) -> Tensor:
        return self.shared["codebook"].cpu()[picks]


def nearest(frames: Ragged, codebooks: Tensor, kernels: Kernels) -> Tensor:
    """Each centred frame's nearest codeword in its own sequence's codebook: (U, M, d) -> (N,)."""
    cells = Cells.allocate(frames, codebooks.shape[1], 1)
    active = torch.ones_like(codebooks[:, 0, 0], dtype=torch.bool)
    scratch = codebooks.clone(memory_format=torch.contiguous_format)  # A Lloyd step moves the codewords.
    kernels.lloyd_steps(frames, scratch, active, cells, 0)
    return cells.labels.long()


def quantize(rows: Tensor, codebook: Tensor, kernels: Kernels) -> Tensor:
    """The nearest codeword of one codebook: (N, d), (M, d) -> (N,)."""
    centre = codebook.mean(0)
    pieces = Ragged(rows - centre, offsets_of([len(piece) for piece in rows.split(PIECE_FRAMES)]))
    return nearest(pieces, (codebook - centre).expand(len(pieces), -1, -1), kernels)
