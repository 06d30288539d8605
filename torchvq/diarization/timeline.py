"""Who spoke when: Viterbi over the scores of short steps, with states for an unknown voice and for silence."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchvq.core.ragged import Ragged
from torchvq.features.streams import FRAMES, Features
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.systems.base import Scorer, System

# A step is scored on the speech within REACH steps of it. CHUNK steps are in memory at once.
STEP_SECONDS, REACH, CHUNK = 0.2, 4, 100
# What a change of speaker costs, in score times steps.
SWITCH = 6.0
# A whole turn varies less than one step does, so it needs less to get a name.
LENIENCE = 0.55
# Seconds that show a speaker to be in the recording, and what that adds for each e-fold of the others.
PRESENT, FAMILIAR = 3, 0.3
# Only each step's best few speakers are remembered, and only so many speakers can be in one recording.
CANDIDATES, VOICES = 4, 200


def find_turns(
    blocks: Iterator[NDArray], system: System, scorer: Scorer, names: list[str], threshold: float
) -> list[tuple[float, float, str | None, float]]:
    """`blocks` is mono audio at the front end's rate."""
    frontend = system.frontend
    settings, hops = frontend.settings, max(1, round(STEP_SECONDS * frontend.settings.frames_per_second))
    step, parts, samples = hops * frontend.framing.hop, [], 0
    for chunk, own in _chunks(blocks, CHUNK * step, (REACH + 1) * step):
        parts.append(_score_steps(chunk, -(-own // step), hops, system, scorer, len(names)))
        samples += own
    scores, speakers = (torch.cat(column) for column in zip(*parts))
    voices, emissions = _emissions(scores, speakers, threshold, system.recipe.calibration.steady_score)
    # The threshold allows for a stranger matching anyone enrolled. Matching one of the few who are there is rarer.
    present = (
        _decode(emissions, frontend.compute).bincount(minlength=len(voices))[: len(voices)] >= PRESENT / STEP_SECONDS
    )
    bonus = FAMILIAR * math.log(len(names) / max(1, int(present.sum()))) * present
    turns, start = [], 0
    for state, run in groupby(_decode(emissions + pad(bonus, (0, 2)), frontend.compute).tolist()):
        stop = start + len(list(run))
        if state <= len(voices):
            name = names[voices[state]] if state < len(voices) else None
            heard = scores[start:stop, 0] if name is None else emissions[start:stop, state]
            times = (round(min(edge * step, samples) / settings.sample_rate, 3) for edge in (start, stop))
            turns.append((next(times), next(times), name, float(heard.mean())))
        start = stop
    return turns


def _chunks(blocks: Iterator[NDArray], length: int, margin: int) -> Iterator[tuple[NDArray, int]]:
    """Runs of `length` samples with a margin of their neighbours' on each side, and how many are their own."""
    held = np.zeros(margin, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= length + 2 * margin:
            yield held[: length + 2 * margin], length
            held = held[length:]
    if len(held) > margin:
        yield held, len(held) - margin


def _score_steps(
    chunk: NDArray, count: int, hops: int, system: System, scorer: Scorer, enrolled: int
) -> tuple[Tensor, Tensor]:
    """The best scores and their speakers, (count, CANDIDATES). A silent step scores minus infinity."""
    frontend = system.frontend
    frames, places = frontend.placed([torch.from_numpy(chunk / max(np.abs(chunk).max(), 1e-30))])
    steps = (torch.arange(count) + REACH + 1) * hops

    def between(before: float, after: float) -> tuple[Tensor, Tensor]:
        first, last = (torch.searchsorted(places.cpu(), steps + round(edge * hops)) for edge in (-before, 1 + after))
        return first, last - first

    (starts, lengths), kept = between(REACH, REACH), min(CANDIDATES, enrolled)
    # The papers' silence rule also drops the weak sounds inside words, so it is read more loosely.
    slack = 0.0 if isinstance(frontend.settings, WidebandSettings) else 0.5
    spoken = ((between(slack, slack)[1] > 0) & (lengths > hops // 2)).nonzero()[:, 0]
    scores, speakers = torch.full((count, kept), -torch.inf), torch.zeros(count, kept, dtype=torch.int64)
    if len(spoken):
        windows = Features.of(
            {FRAMES: frames.excerpts(starts[spoken], lengths[spoken])},
            lengths[spoken] / frontend.settings.frames_per_second,
        )
        scores[spoken], speakers[spoken] = scorer.score(windows).cpu().topk(kept)
    return scores, speakers


def _emissions(scores: Tensor, speakers: Tensor, threshold: float, steady: float) -> tuple[list[int], Tensor]:
    """The speakers who may be there, and (steps, K) scores: theirs, then an unknown voice's, then silence's."""
    silent = (scores[:, 0] == -torch.inf) | ((scores[:, 0] - steady).abs() < 1e-3)  # Or a steady noise.
    wins = speakers[~silent, 0].bincount(minlength=int(speakers.max()) + 1)
    voices = wins.topk(min(VOICES, int((wins > 0).sum()))).indices
    states = torch.full_like(wins, len(voices)).index_put_((voices,), torch.arange(len(voices)))
    emissions = scores[:, -1:].repeat(1, len(voices) + 2).scatter_(1, states[speakers], scores)
    emissions[:, -2] = threshold - LENIENCE
    emissions[silent] = -torch.inf
    emissions[:, -1] = torch.where(silent, 0, -torch.inf)
    return voices.tolist(), emissions


def _decode(emissions: Tensor, compute: Compute) -> Tensor:
    count = emissions.shape[1]
    moves = SWITCH * (torch.eye(count, device=compute.device) - 1)
    return compute.kernels.viterbi(Ragged.pack([emissions.to(moves)]), moves.new_zeros(1, count), moves[None])[0].cpu()
