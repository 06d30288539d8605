"""The bounded sample of each speaker's feature frames that a gallery keeps. It holds no audio.

Models are trained on this sample alone, so a speaker can be extended without the earlier files. It is held in a
canonical order, and up to SLACK times the bound it depends on neither the order of files nor their names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from torchvq.core.errors import UnusableAudio
from torchvq.core.ragged import Ragged, Speech, offsets_of
from torchvq.corpora.corpus import Recording
from torchvq.features.extraction import Extracted, Extractor, plan_batches

# A speaker over the bound is thinned in runs of this many frames, which keeps neighbours together.
RUN = 100
# While a speaker is read, it may hold this many times the bound.
SLACK = 4


@dataclass(frozen=True, eq=False)
class KeptSpeech:
    """Speakers are sorted by name, and their R recordings by digest. Everything is on the CPU."""

    names: list[str]
    speech: Speech  # float16, one group a speaker
    digests: Tensor  # (R,) of each recording's decoded audio
    heard: Tensor  # (R,) frames of speech in each recording, before thinning

    @staticmethod
    def of(speakers: Sequence[str], batch: Extracted) -> KeptSpeech:
        """All the usable recordings of a batch. `speakers` names the speaker of each of its sources."""
        usable = batch.frames.lengths.nonzero()[:, 0]
        frames = Ragged(batch.frames.rows.half().cpu(), offsets_of(batch.frames.lengths[usable]))
        return _arrange([speakers[i] for i in usable.tolist()], frames, batch.digests[usable], frames.lengths)

    @staticmethod
    def merge(parts: Sequence[KeptSpeech], limit: int) -> KeptSpeech:
        """A recording that one speaker has twice counts once. Each speaker is thinned to about `limit` frames."""
        speakers = [name for part in parts for name in part._speakers()]
        frames = Ragged.concatenate([part.speech.recordings for part in parts])
        digests, heard = torch.cat([part.digests for part in parts]), torch.cat([part.heard for part in parts])
        return _arrange(speakers, frames, digests, heard, (torch.cat([part._weights() for part in parts]), limit))

    def select(self, speakers: Tensor) -> KeptSpeech:
        digests, heard = (self.speech.by_group(values).select(speakers).rows for values in (self.digests, self.heard))
        return KeptSpeech([self.names[i] for i in speakers.tolist()], self.speech.select(speakers), digests, heard)

    def unknown_to(self, other: KeptSpeech) -> KeptSpeech:
        """Without the recordings that their speaker already has in `other`."""
        known, speakers = set(zip(other._speakers(), other.digests.tolist())), self._speakers()
        fresh = [i for i, entry in enumerate(zip(speakers, self.digests.tolist())) if entry not in known]
        which = torch.tensor(fresh, dtype=torch.int64)
        frames = self.speech.recordings.select(which)
        return _arrange([speakers[i] for i in fresh], frames, self.digests[which], self.heard[which])

    def _speakers(self) -> list[str]:
        """The name on each recording."""
        return [self.names[owner] for owner in self.speech.by_group(self.heard).owners.tolist()]

    def _weights(self) -> Tensor:
        """(R,): how many frames heard each kept frame stands for, counting recordings that were thinned away."""
        heard = self.speech.by_group(self.heard.double())
        return (heard.reduce("sum") / self.speech.joined.lengths)[heard.owners]

    def for_training(self, speakers: Tensor | slice, device: torch.device) -> Speech:
        """Float32 frames on `device`, without the recordings that were thinned away."""
        speech = self.speech.select(speakers)
        speech = speech.filter(speech.recordings.lengths > 0)
        return speech.with_rows(speech.recordings.rows.to(device).float())


def collect(
    recordings: Sequence[Recording], extractor: Extractor, limit: int, skip: Callable[[UnusableAudio], object]
) -> KeptSpeech:
    """Read `recordings`, at least one, in bounded batches. `skip` is told of each unusable one."""
    parts, errors, team = list[KeptSpeech](), list[UnusableAudio](), extractor.frontend.compute.team
    recordings = sorted(recordings, key=lambda recording: recording.speaker)
    batches = (recordings[span] for span in plan_batches([[recording.source] for recording in recordings]))
    # One speaker's hours are thinned as they arrive, so memory follows what is kept. One process reads them all.
    runs = [list(run) for _, run in groupby(batches, lambda batch: {recording.speaker for recording in batch})]
    for run in runs[team.share(len(runs))]:
        own = list[KeptSpeech]()
        for batch in run:
            heard = extractor([recording.source for recording in batch])
            errors += [UnusableAudio(str(r.source), cause) for r, cause in zip(batch, heard.causes) if cause]
            own.append(KeptSpeech.of([recording.speaker for recording in batch], heard))
            if sum(len(part.speech.recordings.rows) for part in own) > SLACK * limit * max(1, len(own[-1].names)):
                own = [KeptSpeech.merge(own, limit)]
        parts += own
    shares = team.gather((parts, errors))
    for error in (error for _, errors in shares for error in errors):
        skip(error)
    return KeptSpeech.merge([part for parts, _ in shares for part in parts], limit)


def _arrange(
    speakers: list[str], frames: Ragged, digests: Tensor, heard: Tensor, thinning: tuple[Tensor, int] | None = None
) -> KeptSpeech:
    names = sorted(set(speakers))
    places = {name: place for place, name in enumerate(names)}
    keys = np.stack([np.array([places[name] for name in speakers], np.int64), digests.numpy()], 1)
    keys, first = np.unique(keys, axis=0, return_index=True)
    order, groups = torch.from_numpy(first), offsets_of(np.bincount(keys[:, 0], minlength=len(names)).tolist())
    speech = Speech(frames.select(order), groups)
    if thinning:
        speech = _thin(speech, thinning[0][order], thinning[1])
    return KeptSpeech(names, speech, digests[order], heard[order])


def _thin(speech: Speech, weights: Tensor, limit: int) -> Speech:
    """Evenly spread runs, about `limit` frames of them. A frame's chance follows its recording's weight."""
    crowded = (speech.joined.lengths > limit).nonzero()[:, 0].tolist()
    if not crowded:
        return speech
    keep = torch.ones(len(speech.recordings.rows), dtype=torch.bool)
    for speaker in crowded:
        own = speech.select(slice(speaker, speaker + 1)).recordings
        by_frame = weights[speech.groups[speaker] : speech.groups[speaker + 1]][own.owners]
        chance = (by_frame * limit / by_frame.sum()).clamp(max=1)[::RUN]
        chosen = (chance.cumsum(0) + 0.5).floor().diff(prepend=chance.new_zeros(1)) > 0
        start = int(speech.joined.offsets[speaker])
        keep[start : start + len(own.rows)] = chosen.repeat_interleave(RUN)[: len(own.rows)]
    return Speech(speech.recordings.filter(keep), speech.groups)
