"""The enrollment pipeline of galleries, training runs and studies: recordings, to kept features, to models."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.audio.sources import AudioFile, Excerpts, Source
from torchvq.core.errors import UnusableAudio
from torchvq.core.ragged import offsets_of, spans
from torchvq.core.workers import ALONE, Workers
from torchvq.corpora.corpus import Recording
from torchvq.features.extraction import Extracted, Extractor, plan_batches
from torchvq.features.streams import Features
from torchvq.kernels.reference import workspace
from torchvq.models.base import Tensors
from torchvq.systems.base import Change, Enrolled, System

# Told of each trained batch: its number of speakers, and their (S,) losses at every step.
Observer = Callable[[int, list[Tensor]], object]
# While a speaker is read, it may hold this many times what is kept of it.
SLACK = 4
# The fewest values that a batch of speakers may hold while it is trained.
LEAST_BATCH = 1 << 22


class Origin(NamedTuple):
    """Where a recording came from: a file's name without its folders, and seconds into it."""

    file: str = ""
    start: float = 0.0
    end: float | None = None

    @staticmethod
    def of(source: Source) -> Origin:
        if isinstance(source, AudioFile):
            return Origin(source.path.name, source.start, source.end)
        if isinstance(source, Excerpts):  # From the start of the first to the end of the last.
            return Origin(Origin.of(source.whole).file, source.spans[0][0], source.spans[-1][1])
        return Origin(os.path.basename(str(source)))


@dataclass(frozen=True, eq=False)
class EnrollmentFeatures:
    """What is kept of each speaker's recordings. It holds no audio, and models are trained on it alone.

    Speakers are sorted by name and their recordings by digest, so neither the order of files nor their names matter.
    """

    names: list[str]
    features: Features  # On the CPU, one group for each speaker.
    digests: Tensor  # (R,), of each recording's decoded audio
    origins: dict[tuple[str, int], Origin] = field(default_factory=dict)  # By speaker and digest, where known.

    @staticmethod
    def arrange(speakers: Sequence[str], recordings: Features, digests: Tensor) -> EnrollmentFeatures:
        """`speakers` names the speaker of each recording. One that a speaker has twice counts once."""
        names = sorted(set(speakers))
        places = {name: place for place, name in enumerate(names)}
        owners = np.array([places[name] for name in speakers], np.int64)
        keys, first = np.unique(np.stack([owners, digests.numpy()], 1), axis=0, return_index=True)
        order = torch.from_numpy(first)
        groups = offsets_of(np.bincount(keys[:, 0], minlength=len(names)).tolist())
        return EnrollmentFeatures(names, recordings.recordings(order).grouped(groups), digests[order])

    @staticmethod
    def of(speakers: Sequence[str], batch: Extracted) -> EnrollmentFeatures:
        """The usable recordings of a batch, not yet bounded. `speakers` names the speaker of each of its sources."""
        usable = batch.usable
        recordings = batch.features.recordings(usable).to("cpu")
        return EnrollmentFeatures.arrange([speakers[i] for i in usable.tolist()], recordings, batch.digests[usable])

    @staticmethod
    def join(parts: Sequence[EnrollmentFeatures]) -> EnrollmentFeatures:
        """All their recordings. Of one that a speaker has twice, the first counts."""
        speakers = [name for part in parts for name in part.owners]
        recordings = Features.concatenate([part.features for part in parts])
        joined = EnrollmentFeatures.arrange(speakers, recordings, torch.cat([part.digests for part in parts]))
        origins = {entry: origin for part in reversed(parts) for entry, origin in part.origins.items()}
        return replace(joined, origins=origins)

    @staticmethod
    def merge(parts: Sequence[EnrollmentFeatures], system: System) -> EnrollmentFeatures:
        """All their recordings, bounded as `system` keeps them."""
        joined = EnrollmentFeatures.join(parts)
        return replace(joined, features=system.keep(joined.features))

    @property
    def owners(self) -> list[str]:
        """The name on each recording."""
        return [self.names[owner] for owner in self.features.by_group(self.digests).owners.tolist()]

    @property
    def entries(self) -> list[tuple[str, int]]:
        """The name and the digest of each recording."""
        return list(zip(self.owners, self.digests.tolist()))

    def apart(self, system: System) -> EnrollmentFeatures:
        """Each recording as `system` would keep it alone, so that their order decides nothing."""
        alone = Features.of(self.features.streams, self.features.seconds)
        return replace(self, features=system.keep(alone).grouped(self.features.groups))

    def select(self, speakers: Tensor) -> EnrollmentFeatures:
        digests = self.features.by_group(self.digests).select(speakers).rows
        names = [self.names[i] for i in speakers.tolist()]
        return EnrollmentFeatures(names, self.features.select(speakers), digests, self.origins)

    def filter(self, keep: Sequence[bool]) -> EnrollmentFeatures:
        """Some of the recordings. A speaker who is left with none goes too."""
        which = torch.tensor(keep, dtype=torch.bool).nonzero()[:, 0]
        speakers = [name for name, wanted in zip(self.owners, keep) if wanted]
        left = EnrollmentFeatures.arrange(speakers, self.features.recordings(which), self.digests[which])
        return replace(left, origins=self.origins)

    def given_to(self, speakers: Sequence[str]) -> EnrollmentFeatures:
        """With these names on its recordings. Not bounded anew."""
        moves = zip(speakers, self.entries)
        origins = {(name, digest): self.origins.get((owner, digest), Origin()) for name, (owner, digest) in moves}
        return replace(EnrollmentFeatures.arrange(speakers, self.features, self.digests), origins=origins)

    def shared_recordings(self) -> set[tuple[str, str]]:
        """Pairs of speakers who were given the very same recording."""
        first: dict[int, str] = {}
        claims = zip(self.digests.tolist(), self.owners)
        return {(first[digest], name) for digest, name in claims if first.setdefault(digest, name) != name}


def read_speakers(
    recordings: Sequence[Recording], extractor: Extractor, workers: Workers = ALONE
) -> tuple[EnrollmentFeatures, list[UnusableAudio]]:
    """What is kept of `recordings`, at least one, and the errors of those that are unusable."""
    system = extractor.system
    assert isinstance(system, System)
    recordings = sorted(recordings, key=lambda recording: recording.speaker)
    batches = [recordings[span] for span in plan_batches([[recording.source] for recording in recordings])]

    def read(run: list[list[Recording]]) -> tuple[list[EnrollmentFeatures], list[UnusableAudio]]:
        parts = list[EnrollmentFeatures]()
        errors = list[UnusableAudio]()
        unbounded_seconds = 0.0
        for batch in run:
            sources = [recording.source for recording in batch]
            heard = extractor(sources)
            errors += [
                UnusableAudio(_label(recording), cause) for recording, cause in zip(batch, heard.causes) if cause
            ]
            names = [recording.speaker for recording in batch]
            own = EnrollmentFeatures.of(names, heard).apart(system)
            origins = zip(zip(names, heard.digests.tolist()), map(Origin.of, sources))
            parts.append(replace(own, origins=dict(reversed(list(origins)))))
            unbounded_seconds += float(own.features.seconds.sum())
            if unbounded_seconds > SLACK * system.recipe.kept_seconds:
                parts = [EnrollmentFeatures.merge(parts, system)]
                unbounded_seconds = 0.0
        return parts, errors

    # One speaker's hours are bounded as they arrive, so memory follows what is kept. One worker reads them all.
    runs = [list(run) for _, run in groupby(batches, lambda batch: {recording.speaker for recording in batch})]
    results = workers.map(read, runs)
    speakers = EnrollmentFeatures.merge([part for parts, _ in results for part in parts], system)
    return speakers, [error for _, errors in results for error in errors]


def _label(recording: Recording) -> str:
    """Every label of one file has that file as its source."""
    source = recording.source
    return f"{recording.speaker} in {source}" if isinstance(source, Excerpts) else str(source)


def train(
    system: System,
    speakers: EnrollmentFeatures,
    workers: Workers = ALONE,
    observe: Observer | None = None,
    calibrated: bool = True,
) -> Enrolled:
    """Everything that `system` learns of these speakers."""
    features = speakers.features
    shared = workers.once(lambda: on_cpu(system.fit_shared(features)))
    enrolled = Enrolled(enroll_each(system, features, shared, workers, observe), shared, features.select)
    return replace(enrolled, calibration=on_cpu(system.calibrate(enrolled))) if calibrated else enrolled


def revise(system: System, shared: Tensors, calibration: Tensors, change: Change) -> Enrolled | None:
    """With the rows of `change.after` alone, as the others' stay valid. None if everyone must be trained anew."""
    revised = system.revise(shared, calibration, change)
    if revised is None:
        return None
    shared, calibration = map(on_cpu, revised)
    stacked = enroll_each(system, change.after, shared) if len(change.after) else {}
    return Enrolled(stacked, shared, change.after.select, calibration)


def enroll_each(
    system: System, speakers: Features, shared: Tensors, workers: Workers = ALONE, observe: Observer | None = None
) -> Tensors:
    """`System.enroll`, on as many speakers at once as fit the device."""

    def enroll(span: slice) -> Tensors:
        losses: list[Tensor] = []
        stacked = system.enroll(speakers.select(span), shared, losses)
        if observe:
            observe(span.stop - span.start, losses)
        return on_cpu(stacked)

    sizes = torch.zeros(len(speakers), dtype=torch.int64)
    for name, stream in speakers.streams.items():
        sizes += (speakers[name].joined.lengths + system.recipe.model.size) * stream.rows.shape[1:].numel()
    room = max(LEAST_BATCH, workspace(system.compute.device))
    even_share = -(-int(sizes.sum()) // workers.count)
    parts = workers.map(enroll, list(spans(offsets_of(sizes), min(room, even_share))))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def on_cpu(tensors: Tensors) -> Tensors:
    return {name: tensor.cpu() for name, tensor in tensors.items()}
