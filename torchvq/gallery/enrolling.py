"""The verb that adds speakers and recordings."""

import operator
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torchvq.core.errors import UnusableAudio
from torchvq.core.isolation import isolated
from torchvq.core.threads import map_on
from torchvq.corpora import note_lookalikes
from torchvq.corpora.corpus import Recording
from torchvq.features.extraction import Extractor
from torchvq.gallery import anonymous, doubts, inputs, updates
from torchvq.gallery.base import Progress
from torchvq.gallery.choices import require_encoder
from torchvq.gallery.contents import Contents
from torchvq.gallery.inputs import Audio
from torchvq.gallery.queries import Queries
from torchvq.gallery.results import Enrollment, Identification, Misfiled, Speaker
from torchvq.gallery.snapshot import Snapshot
from torchvq.gallery.updates import Update
from torchvq.systems.base import System
from torchvq.systems.calibration import FALSE_ACCEPT
from torchvq.systems.enrollment import EnrollmentFeatures, Origin, read_speakers, train
from torchvq.systems.recipe import Recipe

# For a speaker's name and a recording that would not be given that name: the name that it would get, if any.
Unrecognised = dict[tuple[str, Origin], str | None]


@dataclass
class _Intake:
    """The recordings of one call. They are read once, though another change may have them filed again."""

    recordings: Sequence[Recording]
    channel: int | None
    progress: Progress | None
    skipped: list[UnusableAudio] = field(default_factory=list)
    _read: tuple[Recipe, EnrollmentFeatures] | None = None

    def read(self, system: System) -> EnrollmentFeatures:
        if self._read is None or self._read[0] != system.recipe:
            extractor = Extractor(system, inputs.as_channel(self.channel), progress=self._advance)
            speakers, self.skipped = read_speakers(self.recordings, extractor)
            if not speakers.names:
                first, *others = self.skipped
                more = f" (nor can {len(others)} more be used)" if others else ""
                raise UnusableAudio(first.source, first.cause + more)
            self._read = system.recipe, speakers
        return self._read[1]

    def _advance(self, count: int) -> None:
        if self.progress:
            self.progress(count, len(self.recordings))


class Enrolling(Queries):
    @isolated()
    def enroll(
        self,
        audio: Audio | Iterable[Audio],
        speaker: str | None = None,
        *,
        labels: str | os.PathLike | None = None,
        rate: int | None = None,
        channel: int | None = None,
        track: int | None = None,
        progress: Progress | None = None,
    ) -> Enrollment:
        """Add recordings of `speaker`, new or known; or, with no `speaker`, a folder that has a folder for each.

        With `labels`, a file that says who speaks when, each label is a speaker, and `speaker` picks one.
        """
        intake = _Intake(inputs.labelled(audio, speaker, rate, track, labels), channel, progress)
        unrecognised = self._unrecognised(intake) if labels is not None else {}
        filed: list[_Filing] = []  # One for each attempt. The last is what landed.

        def plan(snapshot: Snapshot | None) -> Update | None:
            self._choices.check(snapshot.system.recipe if snapshot else None)
            system = snapshot.system if snapshot else self._choices.for_new().build(self._compute)
            require_encoder(system.recipe)
            heard = intake.read(system)
            named = anonymous.kept_apart(heard, snapshot) if labels is not None else heard
            known = snapshot.kept(snapshot.find(named.names).values()) if snapshot else None
            filed.append(_Filing(heard, named, _unknown(named, known), known))
            if snapshot and known:
                return self._extension(snapshot, known, filed[-1].new)
            contents = Contents(system, named, train(system, named), self._false_accept or FALSE_ACCEPT)
            return updates.creation(contents)

        self._store.change(plan)
        if filed[-1].known is None:
            self._choices.note_missing_encoder()
        return self._store.ask(partial(_report, intake, filed[-1], unrecognised))

    def _unrecognised(self, intake: _Intake) -> Unrecognised:
        """A label such as `Guest` may be enrolled already, and mean another person this time."""

        def known(snapshot: Snapshot) -> Collection[str]:
            names = {recording.speaker for recording in intake.recordings}
            named = [name for name in names if not anonymous.ANONYMOUS.fullmatch(name)]
            return snapshot.find(named) if snapshot.is_small else ()

        names = self._store.ask(known) if self._store.latest() else ()
        joining = [recording for recording in intake.recordings if recording.speaker in names]
        if not joining:
            return {}
        answers = self._identify([recording.source for recording in joining], 1, intake.channel, None)
        return {
            (recording.speaker, Origin.of(recording.source)): answer.speaker
            for recording, answer in zip(joining, answers)
            if isinstance(answer, Identification) and answer.speaker != recording.speaker
        }

    def _extension(self, snapshot: Snapshot, known: EnrollmentFeatures, new: EnrollmentFeatures) -> Update | None:
        false_accept = self._false_accept or snapshot.false_accept
        if new.names:
            growing = set(new.names)
            before = known.filter([name in growing for name in known.owners])
            after = EnrollmentFeatures.merge([before, new] if before.names else [new], snapshot.system)
            update = updates.exchange(snapshot, before, after)
        elif false_accept != snapshot.false_accept:
            update = Update(snapshot.header)
        else:
            return None
        return replace(update, header=replace(update.header, false_accept=false_accept))


@dataclass(frozen=True)
class _Filing:
    heard: EnrollmentFeatures  # Under the names that the call gave.
    named: EnrollmentFeatures  # Under those that they have in the gallery.
    new: EnrollmentFeatures  # Those that their speakers did not have.
    known: EnrollmentFeatures | None  # What they had, or None in a new gallery.


def _unknown(speakers: EnrollmentFeatures, known: EnrollmentFeatures | None) -> EnrollmentFeatures:
    if known is None:
        return speakers
    entries = set(known.entries)
    return speakers.filter([entry not in entries for entry in speakers.entries])


def _report(intake: _Intake, filing: _Filing, unrecognised: Unrecognised, snapshot: Snapshot) -> Enrollment:
    new = filing.new
    unheard = {recording.speaker for recording in intake.recordings} - set(filing.heard.names)
    enrolled = snapshot.find({*filing.named.names, *unheard})
    newcomers = set(new.names) - set(filing.known.names if filing.known else ())
    note_lookalikes(snapshot.spelled_like(newcomers))
    labels = dict(zip(filing.heard.digests.tolist(), filing.heard.owners))
    checks: list[Callable[[], list]] = [
        partial(doubts.alike, snapshot, new),
        partial(_misfiled, snapshot, new, unrecognised),
    ]
    alike, misfiled = map_on(snapshot.system.compute.device, operator.call, checks)
    return Enrollment(
        speakers=[Speaker(name, row.seconds, row.recordings) for name, row in enrolled.items()],
        added=len(new.digests),
        repeated=len(intake.recordings) - len(intake.skipped) - len(new.digests),
        skipped=intake.skipped,
        left_out=sorted(unheard - set(enrolled)),
        alike=alike,
        misfiled=misfiled,
        kept_apart=[(labels[digest], name) for name, digest in new.entries if name not in filing.heard.names],
    )


def _misfiled(snapshot: Snapshot, new: EnrollmentFeatures, unrecognised: Unrecognised) -> list[Misfiled]:
    found = doubts.misfiled(snapshot, new.names) if snapshot.is_small else []
    doubted = {doubt.recording for doubt in found}
    for recording in doubts.described(new):
        entry = recording.speaker, Origin(recording.file, recording.start, recording.end)
        if entry in unrecognised and recording not in doubted:
            found.append(Misfiled(recording, unrecognised[entry]))
    return found
