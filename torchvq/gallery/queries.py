"""The verbs that tell whose voice a recording is."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from torch import Tensor

from torchvq.audio import Source
from torchvq.core import limits
from torchvq.core.errors import UnusableAudio, require_count
from torchvq.core.isolation import isolated
from torchvq.features.extraction import Extracted, Extractor, plan_batches
from torchvq.gallery import inputs
from torchvq.gallery.base import GalleryBase, Progress
from torchvq.gallery.inputs import Audio
from torchvq.gallery.results import Candidate, Identification, Verification
from torchvq.gallery.snapshot import Snapshot
from torchvq.gallery.tables import decoded
from torchvq.systems.base import System, probes_at_once

Answer = Identification | UnusableAudio


class Queries(GalleryBase):
    @isolated()
    def identify(
        self,
        audio: Audio,
        *,
        rate: int | None = None,
        top: int = 3,
        channel: int | None = None,
        track: int | None = None,
    ) -> Identification:
        """Who speaks in one recording. Raises `UnusableAudio` if it holds no speech or cannot be read."""
        require_count("top", top, limits.SPEAKERS)
        (answer,) = self._identify([inputs.one_source(audio, rate, track)], top, channel, None)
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
        track: int | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Answer]:
        """Recordings and folders, in batches and in order. An unusable one yields its error, and the rest go on."""
        require_count("top", top, limits.SPEAKERS)
        self._store.ask(self._with_speakers)  # Refuses now, and not at the first answer.
        return self._identify(inputs.all_sources(audio, rate, track), top, channel, progress)

    @isolated()
    def verify(
        self,
        speaker: str,
        audio: Audio,
        *,
        rate: int | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> Verification:
        """Whether the recording is of `speaker`: that is, whether `identify` would give this name."""
        inputs.as_name(speaker)
        source = inputs.one_source(audio, rate, track)
        batch = _Batch([source], channel)

        def verdict(snapshot: Snapshot) -> Verification:
            name = decoded(self._known(self._with_speakers(snapshot), speaker).name)
            (scores,) = batch.scores(snapshot, None)
            if isinstance(scores, UnusableAudio):
                raise scores
            score = float(scores[snapshot.names.index(name)])
            threshold = self._threshold(snapshot)
            return Verification(name, score >= max(threshold, float(scores.max())), score, threshold)

        return self._store.ask(verdict)

    def _identify(
        self, sources: Sequence[Source], top: int, channel: int | None, progress: Progress | None
    ) -> Iterator[Answer]:
        for span in plan_batches([[source] for source in sources]):
            with isolated():
                answers = self._store.ask(partial(self._answers, _Batch(sources[span], channel), top))
            if progress:
                progress(len(answers), len(sources))
            yield from answers

    def _answers(self, batch: "_Batch", top: int, snapshot: Snapshot) -> list[Answer]:
        threshold = self._threshold(self._with_speakers(snapshot))

        def answer(source: Source, scores: Tensor | UnusableAudio) -> Answer:
            if isinstance(scores, UnusableAudio):
                return scores
            values, places = scores.topk(min(top, len(scores)))
            candidates = [Candidate(snapshot.names[i], score) for i, score in zip(places.tolist(), values.tolist())]
            best = candidates[0]
            return Identification(str(source), best.speaker if best.score >= threshold else None, candidates, threshold)

        return list(map(answer, batch.sources, batch.scores(snapshot, None if self._exhaustive else top)))


class _Batch:
    """Sources that are read once, though a change to the gallery may have them scored again."""

    def __init__(self, sources: Sequence[Source], channel: int | None) -> None:
        self.sources = sources
        self.channel = channel
        self._heard: dict[System, Extracted] = {}

    def scores(self, snapshot: Snapshot, top: int | None) -> Iterator[Tensor | UnusableAudio]:
        """Each source's (S,) scores. With `top`, only that many of the best need be exact."""
        scorer = snapshot.scorer  # Loaded first, while the snapshot is fresh.
        system = snapshot.system
        if system not in self._heard:
            self._heard[system] = Extractor(system, inputs.as_channel(self.channel))(self.sources)
        heard = self._heard[system]
        usable = heard.usable.split(probes_at_once(len(snapshot.names)))
        rows = (row for some in usable for row in scorer.score(heard.features.select(some), top).cpu())
        for source, cause in zip(self.sources, heard.causes):
            yield UnusableAudio(str(source), cause) if cause else next(rows)
