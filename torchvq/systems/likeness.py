"""Finding two names that belong to one voice, with voiceprints."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.models.supervector.contrast import ContrastSettings, contrast_scores
from torchvq.models.supervector.voiceprints import Embedded, Voiceprints
from torchvq.systems.fitting import Fitter
from torchvq.systems.sampling import spread_over
from torchvq.systems.scoring import ModelScorer

# One speaker's speech must score this high as the other's, in a gallery that has not heard it.
ALIKE_SCORE = 3.5
ALIKE_CONTRAST = 3.3
SCREENING_SECONDS = 3
PROBE_SECONDS = 20
MODEL_SECONDS = 40
MOST_SUSPECTS = 16
REFITTED_SPEAKERS = 40
# Pairs that one call screens. Past it, as when thousands enroll at once, a spread of the speakers is checked.
MOST_PAIRS = 1_000_000
SPEAKERS_AT_ONCE = 128
NEIGHBOURS = 4


class Decoys(NamedTuple):
    contrasts: Callable[[Voiceprints, Tensor, int], Tensors]  # Of these speakers' models, from so many kept frames.
    settings: ContrastSettings


def alike_speakers(fitter: Fitter, scorer: ModelScorer, speakers: Tensor, decoys: Decoys) -> list[tuple[int, int]]:
    """Pairs, with one of `speakers` in each.

    Shared parts that have heard both names push them apart, so each suspect is held out of a small refit. Two people
    at one microphone would pass that too, so the contrast with the neighbour's decoys must be as high.
    """
    neighbours = _suspects(fitter, scorer.models, speakers)
    if not neighbours:
        return []
    suspects = torch.tensor(list(neighbours))
    others = set(spread_over(fitter.members, REFITTED_SPEAKERS - len(suspects)).tolist()) - set(neighbours)
    refitted = torch.tensor(sorted(others | set(neighbours.values())))
    model_frames = round(MODEL_SECONDS * fitter.kept_per_second)
    models = fitter.fit_alone(fitter.speech(refitted, model_frames))

    small = replace(scorer, models=models, members=torch.ones(len(refitted), dtype=torch.bool))
    probes = small.prepared(fitter.speech(suspects, round(PROBE_SECONDS * fitter.kept_per_second)))
    scores, places = small.score_frames(probes, None, small.members).cpu().max(1)
    matches = refitted[places]
    alike = scores >= ALIKE_SCORE
    if alike.any():
        assert isinstance(probes, Embedded) and isinstance(models, Voiceprints)
        contrasts = decoys.contrasts(models.select(places), matches, model_frames)
        raw = contrast_scores(probes.vectors, torch.arange(len(matches)), contrasts).cpu()
        alike &= raw / decoys.settings.spread >= ALIKE_CONTRAST
    return list(zip(suspects[alike].tolist(), matches[alike].tolist()))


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
