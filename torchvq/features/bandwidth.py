"""The band that a recording really holds, whatever its sample rate: codecs, resamplers and telephones cut its ends.

A voice or a dull microphone fades gently towards the ends of the spectrum, and a filter falls steeply. So an edge is
the knee past which the spectrum falls faster than voices do, and stays down. The spectrum is the mean of the log
powers, in which the quiet frames count too: a filter takes the room's noise away, and a dull voice does not.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.features.wideband import Spectra

DECIBELS = 10 / math.log(10)  # In one unit of the natural log of a power.
KNEE_SLOPE_SHARE = 0.3
SHEER_DECIBELS_PER_OCTAVE = 150


class Band(NamedTuple):
    """Edges in Hz. Each field is (R,) and on the CPU. An end that is not cut is 0, or half the sample rate."""

    low: Tensor
    high: Tensor
    sheer: Tensor  # Whether the treble ends as under a resampler or codec, and not on an ordinary filter's slope.


class _End(NamedTuple):
    """How one end of the spectrum is searched, from `inner_hertz` out to `outer_hertz`."""

    inner_hertz: float
    outer_hertz: float
    decibels_per_octave: float  # Voices fall more gently than this.
    decibels: float  # A cut takes the spectrum this much further down than that slope would.


BASS = _End(inner_hertz=450, outer_hertz=60, decibels_per_octave=6, decibels=18)
# Every recording rolls off just under half its rate, so the search stops short of that.
TREBLE = _End(inner_hertz=1500, outer_hertz=7300, decibels_per_octave=12, decibels=18)


def measure_band(recordings: Ragged, spectra: Spectra) -> Band:
    """From each recording's `wideband` frames, (T, filters), as `spectra` made them. No frames is a full band."""
    if not len(recordings):
        return Band(torch.zeros(0), torch.zeros(0), torch.zeros(0, dtype=torch.bool))
    means = recordings.with_rows(recordings.rows.float()).reduce("mean").cpu().nan_to_num()
    levels = DECIBELS * (means - spectra.emphasis.log())
    low, _ = _edge(levels, spectra.centres, BASS, uncut=0)
    high, slopes = _edge(levels, spectra.centres, TREBLE, uncut=float(spectra.frequencies[-1]))
    return Band(low, high, sheer=slopes < -SHEER_DECIBELS_PER_OCTAVE)


def _edge(levels: Tensor, centres: Tensor, end: _End, uncut: float) -> tuple[Tensor, Tensor]:
    """(R, filters) in decibels to each edge in Hz, and the steepest slope in decibels an octave: (R,) twice."""
    lowest, highest = sorted((end.inner_hertz, end.outer_hertz))
    searched = ((centres >= lowest) & (centres <= highest)).nonzero()[:, 0]
    if len(searched) < 2:
        return torch.full((len(levels),), float(uncut)), torch.zeros(len(levels))
    octaves, order = (centres[searched] / end.inner_hertz).log2().abs().sort()
    outwards = searched[order]
    # The most that is left at or beyond each filter, so that a valley between formants is no cut.
    remaining = levels[:, outwards].flip(1).cummax(1).values.flip(1)
    tilted = remaining + end.decibels_per_octave * octaves
    depth = (tilted.cummax(1).values - tilted).amax(1)
    knees, slopes = _knee(remaining, octaves)
    return centres[outwards][knees].where(depth > end.decibels, uncut), slopes


def _knee(levels: Tensor, octaves: Tensor) -> tuple[Tensor, Tensor]:
    """Where the steepest fall sets in, and its slope. That is the filter furthest above a line of part that slope."""
    slopes = levels.diff() / octaves.diff()
    steepest, place = slopes.min(1, keepdim=True)
    heights = levels - KNEE_SLOPE_SHARE * steepest * octaves
    return heights.where(torch.arange(len(octaves)) <= place, -torch.inf).argmax(1), steepest[:, 0]
