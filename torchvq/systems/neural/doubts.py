"""Enrollments that look mistaken: two names for one voice, and a recording under the wrong name."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.features.streams import Features
from torchvq.systems.neural.calibration import bars, calibrated, cohort_means
from torchvq.systems.neural.similarity import SpeakerIndex
from torchvq.systems.neural.voices import EMBEDDINGS, Voices

# Two speakers' means are of one person from this calibrated score on. A note must be true, so it is far past a name's.
ALIKE_SCORE = 7.0
# A recording sounds like another speaker if it would get their name, and is this much nearer them than its own.
MISFILED_MARGIN = 0.3
# It sounds like nobody if it is under this share of the way to where its speaker's other recordings usually are.
STRAY_SHARE = 0.3
# With fewer recordings there is no telling which is the odd one.
LEAST_RECORDINGS = 3
LEAST_SECONDS = 1.5


def alike(index: SpeakerIndex, speakers: Tensor, seconds: Tensor) -> list[tuple[int, int]]:
    """Each of `speakers`, who have so many `seconds`, as a probe against the others."""
    settings = index.similarity.settings
    count = len(index.speakers.means)
    if count == 1:
        return []
    similarities = index(index.speakers.select(speakers))[0].cpu()
    others = torch.arange(count) != speakers[:, None]
    similarities = similarities[others].view(len(speakers), count - 1)
    bar = bars(cohort_means(similarities, settings.cohort), seconds, count - 1, settings)
    rows, columns = (calibrated(similarities, bar, settings) >= ALIKE_SCORE).nonzero().T
    found = speakers[rows]
    return list(zip(found.tolist(), (columns + (columns >= found)).tolist()))


def misfiled(index: SpeakerIndex, speakers: Tensor, features: Features) -> list[tuple[int, int, int | None]]:
    """`System.misfiled`, given the speakers' features."""
    settings = index.similarity.settings
    places = features.by_group(features.seconds)
    recordings = Voices.of(Features.of(features.streams, features.seconds))
    own = _to_the_rest(index, features, recordings)
    similarities = index(recordings)[0].cpu()
    similarities[torch.arange(len(own)), speakers[places.owners]] = own
    best, nearest = similarities.max(1)
    bar = bars(cohort_means(similarities, settings.cohort), features.seconds, similarities.shape[1], settings)
    anothers = (best >= bar) & (best >= own + MISFILED_MARGIN) & (places.lengths[places.owners] > 1)
    usual = torch.stack([some.median() for some in features.by_group(own)])[places.owners]
    comparable = (places.lengths[places.owners] >= LEAST_RECORDINGS) & (features.seconds >= LEAST_SECONDS)
    strays = comparable & (own < STRAY_SHARE * usual)
    return [
        (int(speakers[places.owners[row]]), int(places.positions[row]), int(nearest[row]) if anothers[row] else None)
        for row in (anothers | strays).nonzero()[:, 0].tolist()
    ]


def _to_the_rest(index: SpeakerIndex, features: Features, recordings: Voices) -> Tensor:
    """Each recording's similarity to its speaker's other recordings: (R,)."""
    sums = features.by_group(features.streams[EMBEDDINGS].reduce("sum"))
    rest = normalize(sums.reduce("sum")[sums.owners] - sums.rows)
    both = Voices(torch.cat([recordings.means, rest]), recordings.cuts.repeat(2, 1)).to(index.similarity.device)
    rows = torch.arange(len(rest), device=index.similarity.device)
    return index.similarity.of_pairs(both, rows, rows + len(rest)).cpu()
