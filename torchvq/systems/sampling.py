"""Bounding each speaker's frames, with a fair share for every recording."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech, offsets_of

# A recording is thinned in runs of at most this many frames, which keeps neighbours together.
RUN_FRAMES = 100


def thinned(speakers: Speech, limit: int) -> Ragged:
    """The same recordings, with at most `limit` frames for each speaker. The longest give up frames first."""
    recordings = speakers.recordings
    crowded = (speakers.joined.lengths > limit).nonzero()[:, 0].tolist()
    if not crowded:
        return recordings
    quotas = recordings.lengths.clone()
    for speaker in crowded:
        own = slice(int(speakers.groups[speaker]), int(speakers.groups[speaker + 1]))
        quotas[own] = torch.from_numpy(_fair_shares(quotas[own].numpy(), limit))
    return _spread_runs(recordings, quotas)


def _fair_shares(lengths: NDArray, limit: int) -> NDArray:
    """Max-min fair shares of `limit`, by water-filling."""
    ascending = np.sort(lengths)
    shorter = ascending.cumsum() - ascending
    level = int(((limit - shorter) // np.arange(len(lengths), 0, -1)).max())
    shares = np.minimum(lengths, level)
    shares[np.flatnonzero(lengths > level)[: limit - shares.sum()]] += 1
    return shares


def _spread_runs(recordings: Ragged, quotas: Tensor) -> Ragged:
    kept = Ragged(quotas, offsets_of(quotas))
    owners = kept.owners
    positions = kept.positions
    runs = -(-quotas // RUN_FRAMES)[owners]
    run = positions * runs // quotas[owners]
    dropped = (recordings.lengths - quotas)[owners]
    skipped = dropped * (2 * run + 1) // (2 * runs)  # Half a gap comes before the first run.
    places = recordings.offsets[owners] + positions + skipped
    return kept.with_rows(recordings.rows.index_select(0, places.to(recordings.rows.device)))


def spread_over(speakers: Tensor, most: int) -> Tensor:
    """At most `most` of them, evenly spaced."""
    return speakers if len(speakers) <= most else speakers[torch.arange(most) * len(speakers) // most]
