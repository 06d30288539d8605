"""Vocal tract length perturbation (Jaitly and Hinton, 2013) of log mel frames: another voice, in the same place."""

import math

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged


def warp_spectra(recordings: Ragged, centres: Tensor, filters: Tensor, warp: float) -> Ragged:
    """(T, F) frames, read at `warp` times the frequency of each of `filters`. `centres` (F,) are in Hz.

    Only the departures from each recording's mean move. The mean holds the microphone and the room's steady noise.
    """
    change = torch.zeros(len(centres), len(centres))
    change[filters[:, None], filters] = _interpolation(centres[filters], warp) - torch.eye(len(filters))
    changes = recordings.with_rows(recordings.rows @ change.to(recordings.rows))
    means = changes.reduce("mean").index_select(0, changes.owners)
    return recordings.with_rows(changes.rows.sub_(means).add_(recordings.rows))


def _interpolation(centres: Tensor, warp: float) -> Tensor:
    """(F, F), by the spectrum's cosine series. Straight lines between filters would smooth it, unlike any voice."""
    count = len(centres)
    places = np.arange(count)
    warped_places = np.interp(warp * centres.numpy(), centres.numpy(), places)
    orders = places[:, None]
    series, warped_series = (np.cos(math.pi * orders * (at + 0.5) / count) for at in (places, warped_places))
    return torch.from_numpy(np.linalg.solve(series, warped_series)).float()
