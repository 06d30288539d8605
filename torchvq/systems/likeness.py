"""Finding two names that belong to one voice, with frame models."""

from dataclasses import replace

import torch
from torch import Tensor

from torchvq.models import SpeakerModels
from torchvq.systems.fitting import Fitter
from torchvq.systems.sampling import spread_over
from torchvq.systems.scoring import ModelScorer

# One speaker's speech must score this high as the other's, in a gallery that has not heard it.
ALIKE_SCORE = 3.5
SCREENING_SECONDS = 3
PROBE_SECONDS = 20
MOST_SUSPECTS = 16
REFITTED_SPEAKERS = 40
# Pairs that one call screens. Past it, as when thousands enroll at once, a spread of the speakers is checked.
MOST_PAIRS = 1_000_000
SPEAKERS_AT_ONCE = 128
NEIGHBOURS = 4


def alike_speakers(fitter: Fitter, scorer: ModelScorer, speakers: Tensor) -> list[tuple[int, int]]:
    """Pairs, with one of `speakers` in each.

    Shared parts that have heard both names push them apart, so each suspect is held out of a small refit.
    """
    suspects = _suspects(fitter, scorer.models, speakers)
    if not suspects:
        return []
    others = set(spread_over(fitter.members, REFITTED_SPEAKERS - len(suspects)).tolist()) - set(suspects)
    refitted = torch.tensor(sorted(others | set(suspects.values())))
    frames = round(PROBE_SECONDS * fitter.kept_per_second)
    probes = fitter.speech(torch.tensor(list(suspects)), frames)
    models = fitter.fit_alone(fitter.speech(refitted, 2 * frames))
    small = replace(scorer, models=models, members=torch.ones(len(refitted), dtype=torch.bool))
    best = small.score_frames(small.prepared(probes), None, small.members).max(1)
    found = zip(suspects, refitted[best.indices.cpu()].tolist(), best.values.tolist())
    return [(suspect, other) for suspect, other, score in found if score >= ALIKE_SCORE]


def _suspects(fitter: Fitter, models: SpeakerModels, speakers: Tensor) -> dict[int, int]:
    """The speakers whose nearest neighbour stands out most, each with that neighbour. No neighbour is a suspect."""
    count = len(models)
    if count == 1:
        return {}
    found = list[tuple[float, int, int]]()
    for some in spread_over(speakers, max(1, MOST_PAIRS // count)).split(SPEAKERS_AT_ONCE):
        speech = fitter.speech(some, round(SCREENING_SECONDS * fitter.kept_per_second))
        scores = models.score(speech, fitter.compute.kernels).cpu()
        scores[torch.arange(len(some)), some] = -torch.inf
        values, nearest = scores.topk(min(NEIGHBOURS, count - 1))
        margins = values[:, 0] - values.mean(1)
        found += zip(margins.tolist(), some.tolist(), nearest[:, 0].tolist())
    suspects: dict[int, int] = {}
    most = min(MOST_SUSPECTS, count // 2)
    for _, speaker, other in sorted(found, reverse=True):
        if other not in suspects and speaker not in suspects.values() and len(suspects) < most:
            suspects[speaker] = other
    return suspects
