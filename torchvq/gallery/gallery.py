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

from torchvq import audio as audio_input
from torchvq.audio import Source
from torchvq.core import limits
from torchvq.core.errors import TorchVQError, UnusableAudio, require_count
from torchvq.core.ragged import Speech
from torchvq.corpora import note_lookalikes
from torchvq.diarization.timeline import find_turns
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FeatureSettings, frontend_of
from torchvq.gallery import inputs
from torchvq.gallery.inputs import Audio
from torchvq.gallery.kept import collect
from torchvq.gallery.likeness import alike_names
from torchvq.gallery.results import Candidate, Enrollment, Identification, Speaker, Turn, Verification
from torchvq.gallery.roster import Roster
from torchvq.gallery.shelf import Shelf
from torchvq.kernels import Compute
from torchvq.systems.calibration import FALSE_ACCEPT, threshold
from torchvq.systems.recipe import Choices

# Told, after each batch, the number of recordings in it and the number in all.
Progress = Callable[[int, int], object]

if hasattr(os, "register_at_fork"):
    # Torch's threads do not survive a fork, and a child would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Gallery:
    """Enrolled speakers, in the file at `path` or, without one, in memory. Threads may share it.

    Every change is saved at once, and the first enrollment creates the file. `recipe` ("best" or "paper"),
    `model` and `codebook` shape a new gallery; an existing one keeps its own. `false_accept` is the share of
    strangers who may get a name: by default the gallery's own, at first 0.05. An enrollment stores it.
    `exhaustive` turns off the fast search of large galleries.

    Audio is a path, or an array or tensor with its `rate`. `channel` counts from 1; by default all are mixed.
    """

    def __init__(
        self,
        path: str | os.PathLike | None = None,
        *,
        recipe: str | None = None,
        model: str | None = None,
        codebook: int | None = None,
        false_accept: float | None = None,
        exhaustive: bool = False,
        device: str | torch.device = "auto",
    ) -> None:
        if false_accept is not None:
            threshold(false_accept)
        self._choices, self._false_accept = Choices(recipe, model, codebook), false_accept
        self._compute, self._exhaustive = Compute.choose(device), exhaustive
        self._shelf = Shelf(path, self._compute.device)
        self._choices.resolve(roster.recipe if (roster := self._shelf.read()) else None)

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
        recordings, skipped = inputs.labelled(audio, speaker, rate), builtins.list[UnusableAudio]()
        with self._shelf.changing() as old:
            recipe = self._choices.resolve(old.recipe if old else None)
            extractor = self._extractor(recipe.feature, channel, len(recordings), progress)
            heard = collect(recordings, extractor, recipe.kept_frames, skipped.append)
            if not heard.names:
                more = f" (nor can {len(skipped) - 1} more be used)" if len(skipped) > 1 else ""
                raise UnusableAudio(skipped[0].source, skipped[0].cause + more)
            new = heard.unknown_to(old.kept) if old else heard
            if old is None:
                roster = Roster.fit(recipe, new, self._compute, self._false_accept or FALSE_ACCEPT)
            else:
                roster = old.extended(new, self._compute) if new.names else old
            if self._false_accept not in (None, roster.false_accept):
                roster = replace(roster, false_accept=self._false_accept)
            if roster is not old:
                self._shelf.write(roster)
        if old is None or roster.names != old.names:
            note_lookalikes(set(roster.names))
        named, changed = {recording.speaker for recording in recordings}, set(new.names)
        places = torch.tensor([i for i, name in enumerate(roster.names) if name in changed], dtype=torch.int64)
        return Enrollment(
            speakers=[entry for entry in _speakers(roster) if entry.name in named],
            added=len(new.digests),
            repeated=len(recordings) - len(skipped) - len(new.digests),
            skipped=skipped,
            left_out=sorted(named - set(roster.names)),
            alike=alike_names(roster, places, self._compute) if changed else [],
        )

    def identify(
        self, audio: Audio, *, rate: int | None = None, top: int = 3, channel: int | None = None
    ) -> Identification:
        """Who speaks in one recording. Raises `UnusableAudio` if it holds no speech or cannot be read."""
        (answer,) = self._identify(self._enrolled(), [inputs.one_source(audio, rate)], top, channel, None)
        if isinstance(answer, UnusableAudio):
            raise answer
        return answer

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

    def verify(
        self, speaker: str, audio: Audio, *, rate: int | None = None, channel: int | None = None
    ) -> Verification:
        """Whether the recording is of `speaker`: that is, whether `identify` would give this name."""
        roster = self._enrolled()
        name, limit = self._known(roster, speaker), self._threshold(roster)
        (scores,) = self._scores(roster, [inputs.one_source(audio, rate)], None, channel, None)
        if isinstance(scores, UnusableAudio):
            raise scores
        score = float(scores[roster.names.index(name)])
        return Verification(name, score >= max(limit, float(scores.max())), score, limit)

    def timeline(self, audio: Audio, *, rate: int | None = None, channel: int | None = None) -> builtins.list[Turn]:
        """Who spoke when, in a recording of any length. Silence lies between the turns."""
        roster, source = self._enrolled(), inputs.one_source(audio, rate)
        blocks = audio_input.stream(source, roster.recipe.feature.sample_rate, inputs.as_channel(channel))
        turns = find_turns(blocks, roster, frontend_of(roster.recipe.feature, self._compute), self._threshold(roster))
        if not turns:
            raise UnusableAudio(str(source), "holds no speech; check the recording and its channel")
        return turns

    def list(self) -> builtins.list[Speaker]:
        """In the order of their names."""
        roster = self._shelf.read_existing() if self._shelf.path else self._shelf.read()
        return _speakers(roster) if roster else []

    def remove(self, *speakers: str) -> None:
        """Delete these speakers' models, and all that was kept or learned from their recordings."""
        self._shelf.read_existing()  # A mistyped path gets no folder or lock.
        with self._shelf.changing():
            roster = self._shelf.read_existing()
            if names := {self._known(roster, speaker) for speaker in speakers}:
                self._shelf.write(roster.without(names, self._compute))

    def save(self, path: str | os.PathLike) -> None:
        """Write a copy to a new file."""
        roster, copy = self._shelf.read_existing(), Shelf(path, self._compute.device)
        with copy.changing() as existing:
            if existing:
                raise TorchVQError(f"{path}: is already a gallery; choose another name, or delete it first")
            copy.write(roster)

    def _enrolled(self) -> Roster:
        roster = self._shelf.read_existing()
        if not roster.names:
            raise TorchVQError(f"{self._shelf}: has no speakers; enroll some first")
        return roster

    def _known(self, roster: Roster, speaker: str) -> str:
        if (name := inputs.as_name(speaker)) not in roster.names:
            folded = {known.casefold(): known for known in roster.names}
            close = difflib.get_close_matches(name.casefold(), folded, 1)
            hint = f"did you mean {folded[close[0]]}?" if close else "`list` shows who is there"
            hint = "that is a file, so check the order of the arguments" if os.path.isfile(name) else hint
            raise TorchVQError(f"{self._shelf}: has no speaker {name}; {hint}")
        return name

    def _threshold(self, roster: Roster) -> float:
        return threshold(self._false_accept or roster.false_accept)

    def _extractor(
        self, settings: FeatureSettings, channel: int | None, total: int, progress: Progress | None
    ) -> Extractor:
        frontend = frontend_of(settings, self._compute)
        return Extractor(frontend, inputs.as_channel(channel), progress=lambda done: progress and progress(done, total))

    def _scores(
        self, roster: Roster, sources: Sequence[Source], top: int | None, channel: int | None, progress: Progress | None
    ) -> Iterator[Tensor | UnusableAudio]:
        """Each source's (S,) scores. With `top`, only that many of the best need be exact."""
        extractor = self._extractor(roster.recipe.feature, channel, len(sources), progress)
        for span, batch in extractor.batches([[source] for source in sources]):
            usable = batch.frames.lengths.nonzero()[:, 0].split(roster.trials_at_once)
            speech = (Speech.ungrouped(batch.frames.select(some)) for some in usable)
            rows = (row for some in speech for row in roster.score(some, self._compute, top).cpu())
            for source, cause in zip(sources[span], batch.causes):
                yield UnusableAudio(str(source), cause) if cause else next(rows)

    def _identify(
        self, roster: Roster, sources: Sequence[Source], top: int, channel: int | None, progress: Progress | None
    ) -> Iterator[Identification | UnusableAudio]:
        require_count("top", top, limits.SPEAKERS)
        limit = self._threshold(roster)

        def answer(source: Source, scores: Tensor | UnusableAudio) -> Identification | UnusableAudio:
            if isinstance(scores, UnusableAudio):
                return scores
            values, places = scores.topk(min(top, len(scores)))
            candidates = [Candidate(roster.names[i], score) for i, score in zip(places.tolist(), values.tolist())]
            best = candidates[0]
            return Identification(str(source), best.speaker if best.score >= limit else None, candidates, limit)

        rows = self._scores(roster, sources, None if self._exhaustive else top, channel, progress)
        return starmap(answer, zip(sources, rows, strict=True))


def _speakers(roster: Roster) -> list[Speaker]:
    heard = roster.kept.speech.by_group(roster.kept.heard.double())
    seconds = (heard.reduce("sum") / roster.recipe.feature.frames_per_second).tolist() if roster.names else []
    return [Speaker(*entry) for entry in zip(roster.names, seconds, heard.lengths.tolist())]
