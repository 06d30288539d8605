"""A saved set of voices, and the verbs that people use on it."""

from __future__ import annotations

import builtins
import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap

import torch
from torch import Tensor

from torchvq.audio import Source
from torchvq.core import limits
from torchvq.core.errors import TorchVQError, UnusableAudio, require_count
from torchvq.core.isolation import isolated
from torchvq.corpora import note_lookalikes
from torchvq.features.extraction import Extractor, plan_batches
from torchvq.features.streams import Features
from torchvq.gallery import inputs
from torchvq.gallery.contents import Contents
from torchvq.gallery.inputs import Audio
from torchvq.gallery.results import Candidate, Enrollment, Identification, Speaker, Verification
from torchvq.gallery.shelf import Shelf
from torchvq.gallery.timelines import Timelines
from torchvq.systems.base import System, probes_at_once
from torchvq.systems.calibration import FALSE_ACCEPT
from torchvq.systems.enrollment import read_speakers, train

# Told, after each batch, the number of recordings in it and the number in all.
Progress = Callable[[int, int], object]


class Gallery(Timelines):
    """Enrolled speakers, in the file at `path` or, without one, in memory. Threads may share it.

    Every change is saved at once, and the first enrollment creates the file. `recipe` (see `docs/method.md`),
    `model` and `codebook` shape a new gallery; an existing one keeps its own. `false_accept` is the share of
    strangers who may get a name: by default the gallery's own, at first 0.05. An enrollment stores it.
    `exhaustive` turns off the fast search of large galleries.

    Audio is a path, or an array or tensor with its `rate`. `channel` counts from 1; by default all are mixed.
    """

    @isolated()
    def enroll(
        self,
        audio: Audio | Iterable[Audio],
        speaker: str | None = None,
        *,
        rate: int | None = None,
        channel: int | None = None,
        progress: Progress | None = None,
    ) -> Enrollment:
        """Add recordings of `speaker`, new or known; or, with no `speaker`, a folder that has a folder for each."""
        recordings = inputs.labelled(audio, speaker, rate)
        with self._shelf.changing() as old:
            self._choices.check(old.system.recipe if old else None)
            system = old.system if old else self._choices.for_new().build(self._compute)
            new, skipped = read_speakers(recordings, _extractor(system, channel, len(recordings), progress))
            if not new.names:
                more = f" (nor can {len(skipped) - 1} more be used)" if len(skipped) > 1 else ""
                raise UnusableAudio(skipped[0].source, skipped[0].cause + more)
            if old is None:
                contents = Contents(system, new, train(system, new), FALSE_ACCEPT)
            else:
                known = set(zip(old.speakers.owners, old.speakers.digests.tolist()))
                new = new.filter([entry not in known for entry in zip(new.owners, new.digests.tolist())])
                contents = old.extended(new) if new.names else old
            if self._false_accept not in (None, contents.false_accept):
                contents = replace(contents, false_accept=self._false_accept)
            if contents is not old:
                self._shelf.write(contents)
        if old is None or contents.names != old.names:
            note_lookalikes(set(contents.names))
        named = {recording.speaker for recording in recordings}
        return Enrollment(
            speakers=[entry for entry in _speakers(contents) if entry.name in named],
            added=len(new.digests),
            repeated=len(recordings) - len(skipped) - len(new.digests),
            skipped=skipped,
            left_out=sorted(named - set(contents.names)),
            alike=_alike(contents, set(new.names)) if new.names else [],
        )

    @isolated()
    def identify(
        self, audio: Audio, *, rate: int | None = None, top: int = 3, channel: int | None = None
    ) -> Identification:
        """Who speaks in one recording. Raises `UnusableAudio` if it holds no speech or cannot be read."""
        (answer,) = self._identify(self._enrolled(), [inputs.one_source(audio, rate)], top, channel, None)
        if isinstance(answer, UnusableAudio):
            raise answer
        return answer

    @isolated()
    def identify_all(
        self,
        audio: Audio | Iterable[Audio],
        *,
        rate: int | None = None,
        top: int = 3,
        channel: int | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Identification | UnusableAudio]:
        """Recordings and folders, in batches and in order. An unusable one yields its error, and the rest go on."""
        return self._identify(self._enrolled(), inputs.all_sources(audio, rate), top, channel, progress)

    @isolated()
    def verify(
        self, speaker: str, audio: Audio, *, rate: int | None = None, channel: int | None = None
    ) -> Verification:
        """Whether the recording is of `speaker`: that is, whether `identify` would give this name."""
        contents = self._enrolled()
        name = self._known(contents, speaker)
        limit = self._threshold(contents)
        (scores,) = self._scores(contents, [inputs.one_source(audio, rate)], None, channel, None)
        if isinstance(scores, UnusableAudio):
            raise scores
        score = float(scores[contents.names.index(name)])
        return Verification(name, score >= max(limit, float(scores.max())), score, limit)

    @isolated()
    def list(self) -> builtins.list[Speaker]:
        """In the order of their names."""
        contents = self._shelf.read_existing() if self._shelf.path else self._shelf.read()
        return _speakers(contents) if contents else []

    @isolated()
    def remove(self, *speakers: str) -> None:
        """Delete these speakers' models, and all that was kept or learned from their recordings."""
        self._shelf.read_existing()  # A mistyped path gets no folder or lock.
        with self._shelf.changing():
            contents = self._shelf.read_existing()
            if names := {self._known(contents, speaker) for speaker in speakers}:
                self._shelf.write(contents.without(names))

    @isolated()
    def save(self, path: str | os.PathLike) -> None:
        """Write a copy to a new file."""
        contents = self._shelf.read_existing()
        copy = Shelf(path, self._compute)
        with copy.changing() as existing:
            if existing:
                raise TorchVQError(f"{path}: is already a gallery; choose another name, or delete it first")
            copy.write(contents)

    def _known(self, contents: Contents, speaker: str) -> str:
        if (name := inputs.as_name(speaker)) not in contents.names:
            folded = {known.casefold(): known for known in contents.names}
            close = difflib.get_close_matches(name.casefold(), folded, 1)
            hint = f"did you mean {folded[close[0]]}?" if close else "`list` shows who is there"
            hint = "that is a file, so check the order of the arguments" if os.path.isfile(name) else hint
            raise TorchVQError(f"{self._shelf}: has no speaker {name}; {hint}")
        return name

    def _scores(
        self,
        contents: Contents,
        sources: Sequence[Source],
        top: int | None,
        channel: int | None,
        progress: Progress | None,
    ) -> Iterator[Tensor | UnusableAudio]:
        """Each source's (S,) scores. With `top`, only that many of the best need be exact."""
        extractor = _extractor(contents.system, channel, len(sources), progress)
        for span in plan_batches([[source] for source in sources]):
            with isolated():
                batch = extractor(sources[span])
            usable = batch.usable.split(probes_at_once(len(contents.names)))
            rows = (row for some in usable for row in _score(contents, batch.features.select(some), top))
            for source, cause in zip(sources[span], batch.causes):
                yield UnusableAudio(str(source), cause) if cause else next(rows)

    def _identify(
        self, contents: Contents, sources: Sequence[Source], top: int, channel: int | None, progress: Progress | None
    ) -> Iterator[Identification | UnusableAudio]:
        require_count("top", top, limits.SPEAKERS)
        limit = self._threshold(contents)

        def answer(source: Source, scores: Tensor | UnusableAudio) -> Identification | UnusableAudio:
            if isinstance(scores, UnusableAudio):
                return scores
            values, places = scores.topk(min(top, len(scores)))
            candidates = [Candidate(contents.names[i], score) for i, score in zip(places.tolist(), values.tolist())]
            best = candidates[0]
            return Identification(str(source), best.speaker if best.score >= limit else None, candidates, limit)

        rows = self._scores(contents, sources, None if self._exhaustive else top, channel, progress)
        return starmap(answer, zip(sources, rows, strict=True))


def _extractor(system: System, channel: int | None, total: int, progress: Progress | None) -> Extractor:
    return Extractor(system, inputs.as_channel(channel), progress=lambda done: progress and progress(done, total))


@isolated()
def _score(contents: Contents, probes: Features, top: int | None) -> Tensor:
    return contents.scorer.score(probes, top).cpu()


def _speakers(contents: Contents) -> list[Speaker]:
    features = contents.speakers.features
    return [
        Speaker(*entry)
        for entry in zip(contents.names, features.group_seconds.tolist(), features.groups.diff().tolist())
    ]


def _alike(contents: Contents, changed: set[str]) -> list[tuple[str, str]]:
    names = contents.names
    places = torch.tensor([place for place, name in enumerate(names) if name in changed])
    pairs = {pair for pair in contents.speakers.shared_recordings() if not changed.isdisjoint(pair)}
    pairs |= {(names[min(pair)], names[max(pair)]) for pair in contents.system.alike(contents.enrolled, places)}
    return sorted(pairs)
