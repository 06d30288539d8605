"""From the scores of overlapping windows to one voice for each frame, by Viterbi resegmentation.

Windows tell who speaks, but are too long to tell when. So a change of voice costs less the quieter its frame is, which
draws it to the nearest pause.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchvq.core.ragged import Ragged
from torchvq.diarization.speech import FRAME_SECONDS, Speech, frames_in
from torchvq.diarization.turns import LONGEST_PAUSE_SECONDS
from torchvq.kernels import Compute

NO_SPEECH = -1
LONGEST_PAUSE_FRAMES = frames_in(LONGEST_PAUSE_SECONDS)


@dataclass(frozen=True)
class ChangeCost:
    """In units of score times seconds."""

    in_pause: float
    in_speech: float


class Segment(NamedTuple):
    start: int
    end: int
    voice: int


def resegment(speech: Speech, windows: NDArray, scores: NDArray, cost: ChangeCost, compute: Compute) -> list[Segment]:
    """Windows (W, 2) and their scores (W, V) -> the stretch's segments, in order."""
    if not len(windows):
        return []
    contenders = np.unique(scores.argmax(1))
    emissions = _frame_scores(windows, scores[:, contenders], len(speech.activity)) * FRAME_SECONDS
    costs = np.interp(speech.activity, [0, 1], [cost.in_pause, cost.in_speech])
    voices = contenders[_best_path(emissions, costs, compute)]
    return _segments(np.where(speech.mask, voices, NO_SPEECH))


def _frame_scores(windows: NDArray, scores: NDArray, frames: int) -> NDArray:
    """(T, V): the mean of the windows over each frame, each counting most at its centre."""
    totals = np.zeros((frames, scores.shape[1]))
    weights = np.zeros((frames, 1))
    for (start, end), row in zip(windows, scores):
        taper = np.bartlett(end - start + 2)[1:-1, None]
        totals[start:end] += taper * row
        weights[start:end] += taper
    return np.divide(totals, weights, out=totals, where=weights > 0)


def _best_path(emissions: NDArray, costs: NDArray, compute: Compute) -> NDArray:
    """(T, V), (T,) -> (T,). Every change passes through one more state, whose emission is that frame's cost."""
    change = emissions.shape[1]
    with_change = torch.from_numpy(np.column_stack([emissions, emissions.max(1) - costs])).float()
    transitions = torch.eye(change + 1).log()
    transitions[change, :] = 0
    transitions[:, change] = 0
    transitions[change, change] = -torch.inf
    start = transitions[change]
    device = compute.device
    states, _ = compute.kernels.viterbi(
        Ragged.pack([with_change.to(device)]), start[None].to(device), transitions[None].to(device)
    )
    path = states.cpu().numpy()
    return np.where(path == change, np.roll(path, 1), path)


def _segments(voices: NDArray) -> list[Segment]:
    edges = np.flatnonzero(np.diff(voices, prepend=NO_SPEECH, append=NO_SPEECH)).tolist()
    segments: list[Segment] = []
    for start, end in pairwise(edges):
        voice = int(voices[start])
        if voice == NO_SPEECH:
            continue
        if segments and segments[-1].voice == voice and start - segments[-1].end <= LONGEST_PAUSE_FRAMES:
            start = segments.pop().start
        segments.append(Segment(start, end, voice))
    return segments
