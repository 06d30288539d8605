"""Sources to frames, in batches of bounded size: decoded on threads, transformed together, and cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq import audio
from torchvq.audio import Sound, Source
from torchvq.core import limits
from torchvq.core.errors import UnusableAudio
from torchvq.core.ragged import Ragged, offsets_of, spans
from torchvq.core.threads import parallel_map
from torchvq.core.timing import Stopwatch
from torchvq.features.cache import FeatureCache
from torchvq.features.frontend import FrontEnd

# Stored bytes in one batch: about four minutes of FLAC. The arrays of a larger one are slow to allocate.
BATCH_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Extracted:
    """One entry for each source of a batch. An unusable source has a cause, and no frames."""

    frames: Ragged
    digests: Tensor
    causes: list[str | None]


def plan_batches(groups: Sequence[Sequence[Source]]) -> Iterator[slice]:
    """Runs of whole groups, such as the files of one trial, that fit in a batch."""
    return spans(offsets_of([sum(source.stored_bytes() + 4096 for source in group) for group in groups]), BATCH_BYTES)


def decode_all(sources: Sequence[Source], rate: int, channel: int | None = None) -> list[Sound | str]:
    """The sound of each source, or why it has none."""

    def attempt(source: Source) -> Sound | str:
        try:
            return audio.load(source, rate, channel)
        except UnusableAudio as error:
            return error.cause

    return parallel_map(attempt, sources)


def transform_all(sounds: Sequence[Sound | str], frontend: FrontEnd) -> Extracted:
    frames = frontend([torch.zeros(0) if isinstance(s, str) else torch.from_numpy(s.samples) for s in sounds])
    enough = frames.lengths >= limits.LEAST_SPEECH_SECONDS * frontend.settings.frames_per_second
    too_little = f"has under {limits.LEAST_SPEECH_SECONDS} s of speech; use a longer recording"
    causes = [s if isinstance(s, str) else None if good else too_little for s, good in zip(sounds, enough.tolist())]
    if not enough.all():
        frames = frames.filter(enough.to(frontend.compute.device)[frames.owners])
    return Extracted(frames, torch.tensor([0 if isinstance(s, str) else s.digest for s in sounds]), causes)


class Extractor:
    """`progress` is told the number of sources done, after each batch."""

    def __init__(
        self,
        frontend: FrontEnd,
        channel: int | None = None,
        cache: FeatureCache | None = None,
        stopwatch: Stopwatch | None = None,
        progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        self.frontend, self.channel, self.cache, self.progress = frontend, channel, cache, progress
        self.stopwatch = stopwatch or Stopwatch(frontend.compute.device)

    def batches(self, groups: Sequence[Sequence[Source]]) -> Iterator[tuple[slice, Extracted]]:
        """Runs of `groups`, each with the frames of all its sources in order. A team's processes share the runs."""
        plan = list(plan_batches(groups))
        for span in plan[self.frontend.compute.team.share(len(plan))]:
            yield span, self([source for group in groups[span] for source in group])

    def __call__(self, sources: Sequence[Source]) -> Extracted:
        """One batch."""
        batch = self._compute(sources) if self.cache is None else self._through(self.cache, sources)
        self.progress(len(sources))
        return batch

    def _compute(self, sources: Sequence[Source]) -> Extracted:
        with self.stopwatch.stage("decoding"):
            sounds = decode_all(sources, self.frontend.settings.sample_rate, self.channel)
        with self.stopwatch.stage("features"):
            return transform_all(sounds, self.frontend)

    def _through(self, cache: FeatureCache, sources: Sequence[Source]) -> Extracted:
        frontend = self.frontend

        def current_key() -> str:
            settings = (frontend.settings, frontend.compute.device.type, frontend.compute.backend, self.channel)
            return cache.key(settings, parallel_map(_fingerprint, sources))

        with self.stopwatch.stage("cache"):
            entry = cache.get(key := current_key())
        if entry:
            tensors, notes = entry
            frames = Ragged(tensors["frames"].to(frontend.compute.device), tensors["offsets"])
            return Extracted(frames, tensors["digests"], notes["causes"])
        made = self._compute(sources)
        with self.stopwatch.stage("cache"):
            if key == current_key():  # Otherwise a file changed while we read it.
                tensors = {"frames": made.frames.rows, "offsets": made.frames.offsets, "digests": made.digests}
                cache.put(key, tensors, {"causes": made.causes})
                cache.trim()
        return made


def _fingerprint(source: Source) -> bytes:
    try:
        return source.fingerprint()
    except (OSError, UnusableAudio) as error:
        return repr(error).encode()
