"""Who spoke when, with nobody enrolled: embed windows, cluster them into voices, and resegment."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchvq.diarization.clustering import find_voices, unit
from torchvq.diarization.naming import Match, Namer
from torchvq.diarization.resegmentation import ChangeCost, resegment
from torchvq.diarization.speech import FRAME_SECONDS, Speech, Stretch, frames_in, peak_normalised, stretches
from torchvq.diarization.turns import Turn, finished
from torchvq.features.silero import SAMPLE_RATE
from torchvq.kernels import Compute

Embed = Callable[[Sequence[Tensor]], Tensor]

CHANGE_COST = ChangeCost(in_pause=0.04, in_speech=0.25)
# A voice is identified from the middles of its longest turns.
SAMPLED_TURNS = 8
SAMPLE_SECONDS = 8


class Embedded(NamedTuple):
    """All that is kept of a stretch."""

    speech: Speech
    windows: NDArray  # (W, 2) frames
    embeddings: NDArray  # (W, D), of unit length


def diarize(blocks: Iterable[NDArray], embed: Embed, speakers: int | None, compute: Compute) -> list[Turn]:
    """`blocks` is mono audio at 16 kHz. A turn's score is its cosine with its voice."""
    parts: list[Embedded] = []
    duration = 0.0
    for stretch in stretches(blocks, SAMPLE_RATE):
        speech = stretch.speech()
        if len(windows := speech.windows()):
            embeddings = embed([peak_normalised(stretch.excerpt(start, end)) for start, end in windows])
            parts.append(Embedded(speech, windows, unit(embeddings.numpy())))
        duration = stretch.end_seconds
    if not parts:
        return []
    all_embeddings = np.concatenate([part.embeddings for part in parts])
    all_seconds = np.concatenate([_own_seconds(part.windows) for part in parts])
    centroids = find_voices(all_embeddings, all_seconds, speakers)
    turns = finished((turn for part in parts for turn in _turns(part, centroids, compute)), duration)
    labels = dict(zip(_in_order_of_appearance(turns), _anonymous_labels(taken=())))
    return [replace(turn, speaker=labels[turn.speaker]) for turn in turns]


def _own_seconds(windows: NDArray) -> NDArray:
    """(W,): each window's length, less half of what it shares with each neighbour."""
    shared = np.maximum(windows[:-1, 1] - windows[1:, 0], 0)
    given_away = (np.append(0, shared) + np.append(shared, 0)) / 2
    return (windows[:, 1] - windows[:, 0] - given_away) * FRAME_SECONDS


def _turns(part: Embedded, centroids: NDArray, compute: Compute) -> Iterator[Turn]:
    cosines = part.embeddings @ centroids.T
    for start, end, voice in resegment(part.speech, part.windows, cosines, CHANGE_COST, compute):
        overlaps = np.diff(part.windows.clip(start, end))[:, 0]
        score = float(np.average(cosines[:, voice], weights=overlaps))
        yield Turn(part.speech.seconds_at(start), part.speech.seconds_at(end), str(voice), score)


def _in_order_of_appearance(turns: Iterable[Turn]) -> list[str | None]:
    return list(dict.fromkeys(turn.speaker for turn in turns))


def _anonymous_labels(taken: Collection[str]) -> Iterator[str]:
    return (label for number in count(1) if (label := f"speaker_{number}") not in taken)


def name_voices(turns: Sequence[Turn], blocks: Iterable[NDArray], namer: Namer, keep_apart: bool) -> list[Turn]:
    """Diarized turns, with the names of the voices that are enrolled, and each voice's best score.

    `blocks` is the recording again, at the system's rate. Voices that get one name become one, unless `keep_apart`.
    """
    voices = _in_order_of_appearance(turns)
    samples = _voice_samples(turns, stretches(blocks, namer.system.sample_rate))
    found = namer.identify([peak_normalised(np.concatenate(samples[voice])) for voice in voices])
    matches = [match or Match(None, 0.0) for match in found]
    anonymous = _anonymous_labels(taken=set(namer.names))  # A gallery may well hold a speaker_1.
    named = {}
    for voice, (name, score) in zip(voices, matches):
        outdone = keep_apart and any(other.speaker == name and other.score > score for other in matches)
        named[voice] = Match(next(anonymous) if name is None or outdone else name, score)
    return [Turn(turn.start, turn.end, *named[turn.speaker]) for turn in turns]


def _voice_samples(turns: Sequence[Turn], recording: Iterable[Stretch]) -> dict[str | None, list[NDArray]]:
    longest: dict[str | None, list[Turn]] = {}
    for turn in sorted(turns, key=lambda turn: turn.start - turn.end):
        longest.setdefault(turn.speaker, []).append(turn)
    wanted = [(voice, _middle_frames(turn)) for voice, own in longest.items() for turn in own[:SAMPLED_TURNS]]
    samples: dict[str | None, list[NDArray]] = {voice: [] for voice in longest}
    for stretch in recording:
        for voice, frames in wanted:
            start, end = np.maximum(frames - stretch.first, 0)
            samples[voice].append(stretch.excerpt(start, end).copy())
    return samples


def _middle_frames(turn: Turn) -> NDArray:
    excess = max(0.0, turn.end - turn.start - SAMPLE_SECONDS)
    return np.array([frames_in(turn.start + excess / 2), frames_in(turn.end - excess / 2)])
