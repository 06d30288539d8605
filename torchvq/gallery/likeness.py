"""Finding two names that belong to one voice."""

import torch
from torch import Tensor

from torchvq.gallery.fitting import Fitter, spread_over
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels

# One speaker's speech must score this high as the other's, in a gallery that has not heard it.
ALIKE = 3.5
# Seconds of speech to find suspects with, and to judge them on.
GLANCE, HEARING = 3, 20
# The most suspects that one call judges, and the speakers that they are judged against.
SUSPECTS, JURY = 16, 40
# Pairs that one call glances at. Past it, as when thousands enroll at once, a spread of the speakers is checked.
PAIRS = 1_000_000


def shared_recordings(roster: Roster) -> set[tuple[str, str]]:
    """Pairs of speakers who were given the very same recording."""
    digests, first, pairs = roster.kept.speech.by_group(roster.kept.digests), dict[int, int](), set()
    for digest, owner in zip(digests.rows.tolist(), digests.owners.tolist()):
        if first.setdefault(digest, owner) != owner:
            pairs.add((roster.names[first[digest]], roster.names[owner]))
    return pairs


def alike_names(roster: Roster, speakers: Tensor, compute: Compute) -> list[tuple[str, str]]:
    """Pairs, with one of `speakers` in each.

    Shared parts that have heard both names push them apart, so each suspect is held out of a small refit.
    """
    named = {roster.names[speaker] for speaker in speakers.tolist()}
    pairs = {pair for pair in shared_recordings(roster) if not named.isdisjoint(pair)}
    fitter, rate = roster.widest_common_view(compute), roster.recipe.feature.frames_per_second
    if suspects := _suspects(fitter, roster.models[fitter.view.name], speakers):
        others = set(spread_over(fitter.members, JURY - len(suspects)).tolist()) - set(suspects)
        jury = torch.tensor(sorted(others | set(suspects.values())))
        speech = fitter.speech(torch.tensor(list(suspects)), round(HEARING * rate))
        raw = fitter.fit_alone(fitter.speech(jury, round(2 * HEARING * rate))).score(speech, compute.kernels)
        best = (
            roster.calibrations[fitter.view.name]
            .apply(raw, speech.joined, torch.ones(len(jury), dtype=torch.bool))
            .max(1)
        )
        for suspect, score, other in zip(suspects, best.values.tolist(), jury[best.indices.cpu()].tolist()):
            if score >= ALIKE:
                pairs.add((roster.names[min(suspect, other)], roster.names[max(suspect, other)]))
    return sorted(pairs)


def _suspects(fitter: Fitter, models: SpeakerModels, speakers: Tensor) -> dict[int, int]:
    """The speakers whose nearest neighbour stands out most, each with that neighbour. No neighbour is a suspect."""
    count, found = len(models), list[tuple[float, int, int]]()
    if count == 1:
        return {}
    for some in spread_over(speakers, max(1, PAIRS // count)).split(128):
        speech = fitter.speech(some, round(GLANCE * fitter.recipe.feature.frames_per_second))
        scores = models.score(speech, fitter.compute.kernels).cpu()
        scores[torch.arange(len(some)), some] = -torch.inf
        values, nearest = scores.topk(min(4, count - 1))
        found += zip((values[:, 0] - values.mean(1)).tolist(), some.tolist(), nearest[:, 0].tolist())
    suspects: dict[int, int] = {}
    for _, speaker, other in sorted(found, reverse=True):
        if other not in suspects and speaker not in suspects.values() and len(suspects) < min(SUSPECTS, count // 2):
            suspects[speaker] = other
    return suspects
