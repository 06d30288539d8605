"""Finding recordings that are filed under one speaker and belong to another, with frame models."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.features.streams import FRAMES, Features
from torchvq.systems.fitting import Fitter
from torchvq.systems.sampling import spread_over
from torchvq.systems.scoring import ModelScorer

# In a gallery that has not heard it, a recording must score this high as another speaker, and this far above its own.
OTHERS_SCORE = 2.0
LEAD_OVER_OWN = 4.0
LEAST_SECONDS = 1
PROBE_SECONDS = 5
MODEL_SECONDS = 30
MOST_SUSPECTS = 12
# Of one speaker's recordings. More than this would leave too little to compare them with.
MOST_SUSPECT_SHARE = 0.34
REFITTED_SPEAKERS = 24
# Past this many in one call, as when hundreds enroll at once, a spread of the speakers is checked.
SCREENED_SPEAKERS = 256
SPEAKERS_AT_ONCE = 32


class _Suspect(NamedTuple):
    score: float  # As the other speaker.
    speaker: int
    recording: int  # Among that speaker's.
    other: int


@dataclass(frozen=True, eq=False)
class MisfilingSearch:
    """Models and shared parts fit whatever they were trained on, so suspects are held out of a small refit."""

    features_of: Callable[[Tensor], Features]
    fitter_of: Callable[[Callable[[Tensor], Features]], Fitter]  # A fitter that reads these features.
    scorer: ModelScorer

    def among(self, speakers: Tensor) -> list[tuple[int, int, int | None]]:
        """As `System.misfiled`, but a recording of somebody who is not enrolled is not found."""
        if len(self.scorer.models) < 2 or not (suspects := self._suspects(speakers)):
            return []
        refitted, scores = self._held_out(suspects)
        found: list[tuple[int, int, int | None]] = []
        for suspect, row in zip(suspects, scores):
            best = int(row.argmax())
            lead = row[best] - row[refitted.index(suspect.speaker)]
            if row[best] >= OTHERS_SCORE and lead >= LEAD_OVER_OWN:
                found.append((suspect.speaker, suspect.recording, refitted[best]))
        return found

    def _suspects(self, speakers: Tensor) -> list[_Suspect]:
        """The recordings that score highest as somebody else."""
        candidates = list[_Suspect]()
        places_left = Counter[int]()
        rate = self.fitter_of(self.features_of).kept_per_second
        for some in spread_over(speakers, SCREENED_SPEAKERS).split(SPEAKERS_AT_ONCE):
            kept = self.features_of(some)
            frames = kept.by_group(kept.streams[FRAMES].lengths)
            allowed = (frames.filter(frames.rows > 0).lengths * MOST_SUSPECT_SHARE).long()
            places_left.update(dict(zip(some.tolist(), allowed.tolist())))
            chosen = ((frames.rows >= LEAST_SECONDS * rate) & (allowed[frames.owners] > 0)).nonzero()[:, 0]
            if len(chosen):
                owners = some[frames.owners[chosen]]
                scores = self._scores(self.scorer, kept.recordings(chosen), top=2)
                best, others = scores.scatter(1, owners[:, None], -torch.inf).max(1)
                columns = (best, owners, frames.positions[chosen], others)
                candidates += map(_Suspect._make, zip(*(column.tolist() for column in columns)))
        suspects = list[_Suspect]()
        for candidate in sorted(candidates, reverse=True):
            if places_left[candidate.speaker] and len(suspects) < MOST_SUSPECTS:
                places_left[candidate.speaker] -= 1
                suspects.append(candidate)
        return suspects

    def _held_out(self, suspects: list[_Suspect]) -> tuple[list[int], Tensor]:
        """The speakers of a small gallery that has not heard the suspects, and the suspects' scores in it."""
        involved = {speaker for suspect in suspects for speaker in (suspect.speaker, suspect.other)}
        bystanders = spread_over(torch.arange(len(self.scorer.models)), max(1, REFITTED_SPEAKERS - len(involved)))
        refitted = sorted(involved | set(bystanders.tolist()))
        kept = self.features_of(torch.tensor(refitted))
        doubted = torch.tensor([kept.groups[refitted.index(each.speaker)] + each.recording for each in suspects])
        everything = torch.arange(len(kept.seconds))
        trusted = kept.by_group(everything).filter(~torch.isin(everything, doubted))
        fitter = self.fitter_of(kept.recordings(trusted.rows).grouped(trusted.offsets).select)
        speech = fitter.speech(torch.arange(len(refitted)), round(MODEL_SECONDS * fitter.kept_per_second))
        everyone = torch.ones(len(refitted), dtype=torch.bool)
        small = replace(self.scorer, models=fitter.fit_alone(speech), members=everyone)
        return refitted, self._scores(small, kept.recordings(doubted), top=None)

    def _scores(self, scorer: ModelScorer, recordings: Features, top: int | None) -> Tensor:
        fitter = self.fitter_of(recordings.select)
        probes = fitter.speech(torch.arange(len(recordings)), round(PROBE_SECONDS * fitter.kept_per_second))
        return scorer.score_frames(scorer.prepared(probes), top, scorer.members).cpu()
