"""A change to a gallery: worked out with no lock held, and then written in one transaction."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from torchvq.gallery import packing
from torchvq.gallery.contents import Contents
from torchvq.gallery.snapshot import Snapshot
from torchvq.gallery.tables import (
    WHOLE_FILE,
    Header,
    RecordingRow,
    SpeakerRow,
    Tables,
    decoded,
    encoded,
    total_checksum,
)
from torchvq.systems.base import Change, Enrolled
from torchvq.systems.enrollment import EnrollmentFeatures, Origin, revise, train

REVISION_BYTES = 8


@dataclass(frozen=True, eq=False)
class Update:
    header: Header  # As it was, but for any new setting.
    removed: Sequence[SpeakerRow] = ()
    altered: Sequence[tuple[SpeakerRow, SpeakerRow]] = ()  # Before and after. Their recordings stay.
    added: EnrollmentFeatures | None = None
    added_models: Sequence[bytes] = ()
    learned: Enrolled | None = None  # For its shared tensors and calibration.

    def write(self, tables: Tables) -> None:
        header = self.header
        checksum = header.speakers_checksum - total_checksum(self.removed)
        first_id = tables.unused_id()
        for row in self.removed:
            tables.delete_speaker(row.id)
        for before, after in self.altered:
            checksum += tables.write_speaker(after) - before.checksum()
        if self.added is not None:
            checksum += self._write_added(tables, self.added, first_id)
        if self.learned is not None:
            header = replace(
                header, learned_checksum=tables.write_learned(self.learned.shared, self.learned.calibration)
            )
        speakers = header.speakers - len(self.removed) + len(self.added_models)
        revision = secrets.token_hex(REVISION_BYTES)
        tables.write_header(replace(header, revision=revision, speakers=speakers, speakers_checksum=checksum))

    def _write_added(self, tables: Tables, added: EnrollmentFeatures, first_id: int) -> int:
        recordings = _recording_rows(added, self.header)
        counts = added.features.groups.diff().tolist()
        checksum = 0
        for speaker, (name, count, models) in enumerate(zip(added.names, counts, self.added_models), first_id):
            own = list(islice(recordings, count))
            seconds = sum(row.seconds for row in own)
            row = SpeakerRow(speaker, encoded(name), seconds, count, tables.write_recordings(speaker, own), models)
            checksum += tables.write_speaker(row)
        return checksum


def _recording_rows(speakers: EnrollmentFeatures, header: Header) -> Iterator[RecordingRow]:
    features = speakers.features
    packed = packing.pack_streams(features.streams, header.streams)
    for (name, digest), seconds, streams in zip(speakers.entries, features.seconds.tolist(), packed):
        file, start, end = speakers.origins.get((name, digest), Origin())
        yield RecordingRow(digest, encoded(file), start, WHOLE_FILE if end is None else end, seconds, streams)


def creation(contents: Contents) -> Update:
    """What fills empty tables."""
    header = _laid_out(
        Header(contents.system.recipe.to_dict(), contents.false_accept), contents.speakers, contents.enrolled
    )
    models = list(packing.pack_models(contents.enrolled.stacked, header.models))
    return Update(header, added=contents.speakers, added_models=models, learned=contents.enrolled)


def renaming(snapshot: Snapshot, speaker: SpeakerRow, name: str) -> Update:
    return Update(snapshot.header, altered=[(speaker, speaker._replace(name=encoded(name)))])


def exchange(snapshot: Snapshot, before: EnrollmentFeatures, after: EnrollmentFeatures) -> Update:
    """The speakers of `before` give way to those of `after`. Nobody else is read, unless the system trains anew."""
    header = snapshot.header
    removed = list(snapshot.find(before.names).values())
    if header.speakers == len(removed) and not after.names:
        return Update(header, removed, learned=Enrolled({}, {}, after.features.select))
    forgets = not set(before.digests.tolist()) <= set(after.digests.tolist())
    change = Change(before.features, after.features, forgets)
    enrolled = revise(snapshot.system, *snapshot.learned(), change) if header.speakers else None
    if enrolled is None:
        return _retraining(snapshot, removed, after)
    models = list(packing.pack_models(enrolled.stacked, header.models)) if after.names else []
    return Update(header, removed, added=after, added_models=models, learned=enrolled)


def _retraining(snapshot: Snapshot, removed: list[SpeakerRow], after: EnrollmentFeatures) -> Update:
    gone = {row.id for row in removed}
    others = [row for row in snapshot.all_speakers() if row.id not in gone]
    everyone = EnrollmentFeatures.join([snapshot.kept(others), after]) if others else after
    enrolled = train(snapshot.system, everyone)
    header = _laid_out(snapshot.header, everyone, enrolled)
    models = dict(zip(everyone.names, packing.pack_models(enrolled.stacked, header.models)))
    altered = [(row, row._replace(models=models[decoded(row.name)])) for row in others]
    return Update(header, removed, altered, after, [models[name] for name in after.names], enrolled)


def _laid_out(header: Header, speakers: EnrollmentFeatures, enrolled: Enrolled) -> Header:
    rows = {name: stream.rows for name, stream in speakers.features.streams.items()}
    return replace(header, models=packing.layout_of(enrolled.stacked), streams=packing.layout_of(rows))
