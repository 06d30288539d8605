"""The verbs that show what is enrolled, and put it right."""

from __future__ import annotations

import builtins
import os
import unicodedata
from collections.abc import Callable

from torchvq.core.errors import TorchVQError
from torchvq.core.isolation import isolated
from torchvq.corpora import note_lookalikes
from torchvq.gallery import doubts, inputs, runs, updates
from torchvq.gallery.base import GalleryBase
from torchvq.gallery.choices import require_encoder
from torchvq.gallery.results import EnrolledRecording, Misfiled, Speaker
from torchvq.gallery.snapshot import Snapshot
from torchvq.gallery.tables import decoded
from torchvq.gallery.updates import Update
from torchvq.systems.enrollment import EnrollmentFeatures

MOST_IDS_SHOWN = 5


class Corrections(GalleryBase):
    @isolated()
    def list(self) -> builtins.list[Speaker]:
        """In the order of their names."""
        if self._store.file is None and self._store.latest() is None:
            return []
        rows = self._store.ask(Snapshot.all_speakers)
        return [Speaker(decoded(row.name), row.seconds, row.recordings) for row in rows]

    @isolated()
    def count(self) -> int:
        """The number of speakers, without reading them."""
        snapshot = self._store.latest()
        return snapshot.header.speakers if snapshot else 0

    @isolated()
    def recordings(self, speaker: str) -> builtins.list[EnrolledRecording]:
        """In the order of their files' names."""
        kept = self._store.ask(lambda snapshot: snapshot.kept([self._known(snapshot, speaker)]))
        return sorted(doubts.described(kept), key=lambda recording: (recording.file, recording.start))

    @isolated()
    def misfiled(self, *speakers: str) -> builtins.list[Misfiled]:
        """The recordings of these speakers, or of all, that do not sound like the rest of their speaker's."""

        def find(snapshot: Snapshot) -> builtins.list[Misfiled]:
            names = [decoded(self._known(snapshot, speaker).name) for speaker in speakers]
            return doubts.misfiled(snapshot, names or snapshot.names)

        return self._store.ask(find)

    @isolated()
    def remove(self, *speakers: str) -> None:
        """Delete these speakers' models, and all that was kept or learned from their recordings."""

        def plan(snapshot: Snapshot) -> Update | None:
            rows = {self._known(snapshot, speaker) for speaker in speakers}
            before = snapshot.kept(sorted(rows, key=lambda row: row.name))
            return self._forgetting(snapshot, before, [True] * len(before.digests)) if rows else None

        self._correct(plan)
        if self._store.file and speakers:
            runs.note_reports(self._store.file.path, set(map(inputs.as_name, speakers)))

    @isolated()
    def remove_recordings(self, speaker: str, *recordings: str | os.PathLike | EnrolledRecording) -> None:
        """Each is a file's name, or an id from `recordings`. A speaker who is left with none goes too."""

        def plan(snapshot: Snapshot) -> Update | None:
            before = snapshot.kept([self._known(snapshot, speaker)])
            own = doubts.described(before)
            leaving = {self._recording_named(own, recording) for recording in recordings}
            return self._forgetting(snapshot, before, [recording in leaving for recording in own]) if leaving else None

        self._correct(plan)
        name = inputs.as_name(speaker)
        if self._store.file and not self._store.ask(lambda snapshot: snapshot.find([name])):
            runs.note_reports(self._store.file.path, {name})

    @isolated()
    def rename(self, old: str, new: str, *, merge: bool = False) -> None:
        """With `merge`, `new` may be enrolled already, and then gets the recordings of `old`."""
        name = inputs.as_name(new)

        def plan(snapshot: Snapshot) -> Update | None:
            source = self._known(snapshot, old)
            target = snapshot.find([name]).get(name)
            if target is None:
                return updates.renaming(snapshot, source, name)
            if target == source:
                return None
            if not merge:
                raise TorchVQError(
                    f"{self._store}: already has a speaker {name}; choose another name, or use --merge if they are "
                    "one person"
                )
            before = snapshot.kept(sorted([source, target], key=lambda row: row.name))
            after = EnrollmentFeatures.merge([before.given_to([name] * len(before.digests))], snapshot.system)
            return updates.exchange(snapshot, before, after)

        self._correct(plan)
        note_lookalikes(self._store.ask(lambda snapshot: snapshot.spelled_like([name])))

    def _correct(self, plan: Callable[[Snapshot], Update | None]) -> None:
        def checked(latest: Snapshot | None) -> Update | None:
            snapshot = self._store.existing(latest)
            require_encoder(snapshot.system.recipe)
            return plan(snapshot)

        self._store.change(checked)

    def _forgetting(self, snapshot: Snapshot, before: EnrollmentFeatures, leaving: builtins.list[bool]) -> Update:
        if self._store.file:  # First, for once the gallery has forgotten them, nothing could purge them.
            digests = {digest for digest, leaves in zip(before.digests.tolist(), leaving) if leaves}
            runs.purge_caches(self._store.file.path, digests)
        return updates.exchange(snapshot, before, before.filter([not leaves for leaves in leaving]))

    def _recording_named(
        self, own: builtins.list[EnrolledRecording], wanted: str | os.PathLike | EnrolledRecording
    ) -> EnrolledRecording:
        typed = wanted.id if isinstance(wanted, EnrolledRecording) else inputs.as_path(wanted).name
        matches = [recording for recording in own if recording.id == typed.lower()]
        matches = matches or [recording for recording in own if _composed(recording.file) == _composed(typed) != ""]
        if len(matches) == 1:
            return matches[0]
        speaker = f"{self._store}: {own[0].speaker}"
        if not matches:
            raise TorchVQError(f"{speaker} has no recording {typed}; `list` with that speaker's name shows them")
        ids = ", ".join(recording.id for recording in matches[:MOST_IDS_SHOWN])
        raise TorchVQError(f"{speaker} has {len(matches)} recordings from {typed}; give the id of one, such as {ids}")


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
