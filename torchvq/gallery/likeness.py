"""Finding two names that belong to one voice."""

import torch
from torch import Tensor

from torchvq.gallery.fitting import spread_over
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute

# One speaker's speech must score this high as the other. Few strangers reach half of it.
ALIKE = 4.0
SECONDS = 6
# Pairs that one call compares. Past it, as when thousands enroll at once, a spread of the speakers is checked.
PAIRS = 1_000_000


def shared_recordings(roster: Roster) -> set[tuple[str, str]]:
    """Pairs of speakers who were given the very same recording."""
    digests, first, pairs = roster.kept.speech.by_group(roster.kept.digests), dict[int, int](), set()
    for digest, owner in zip(digests.rows.tolist(), digests.owners.tolist()):
        if first.setdefault(digest, owner) != owner:
            pairs.add((roster.names[first[digest]], roster.names[owner]))
    return pairs


def alike_names(roster: Roster, speakers: Tensor, compute: Compute) -> list[tuple[str, str]]:
    """Pairs, with one of `speakers` in each."""
    named = {roster.names[speaker] for speaker in speakers.tolist()}
    pairs = {pair for pair in shared_recordings(roster) if not named.isdisjoint(pair)}
    for some in spread_over(speakers, max(1, PAIRS // len(roster.names))).split(128):
        speech = roster.kept.for_training(some, compute.device)
        scores = roster.score(speech.shortened(round(SECONDS * roster.recipe.feature.frames_per_second)), compute).cpu()
        scores[torch.arange(len(some)), some] = -torch.inf
        for row, other in (scores >= ALIKE).nonzero().tolist():
            pairs.add((roster.names[min(int(some[row]), other)], roster.names[max(int(some[row]), other)]))
    return sorted(pairs)
