"""Sources to features, in batches of bounded size: decoded on threads, extracted together, and cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from torchvq import audio
from torchvq.audio import Sound, Source
from torchvq.core import limits
from torchvq.core.errors import UnusableAudio
from torchvq.core.ragged import Ragged, offsets_of, spans
from torchvq.core.tensor_file import prefixed, section
from torchvq.core.threads import parallel_map
from torchvq.core.timing import Stopwatch
from torchvq.features.cache import DIGESTS, FeatureCache
from torchvq.features.streams import Features
from torchvq.kernels import Compute

# Stored bytes in one batch: about four minutes of FLAC. The arrays of a larger one are slow to allocate.
BATCH_BYTES = 4 << 20
# What a source counts for beside its bytes, so that a batch of empty files is bounded too.
SOURCE_BYTES = 4096
NO_SPEECH = "holds no speech; check the recording and its channel"
# Under this, a recording without speech is more likely too short than of something else.
LONG_ENOUGH_SECONDS = 1


class Extracts(Protocol):
    """What extraction needs of a system."""

    compute: Compute

    @property
    def sample_rate(self) -> int: ...

    @property
    def extraction_settings(self) -> tuple[object, ...]: ...

    def extract(self, waveforms: Sequence[Tensor]) -> Features: ...


@dataclass(frozen=True, eq=False)
class Extracted:
    """One entry for each source of a batch. An unusable source has a cause, and its features mean nothing."""

    features: Features
    digests: Tensor
    causes: list[str | None]

    @staticmethod
    def concatenate(batches: Sequence[Extracted]) -> Extracted:
        return Extracted(
            Features.concatenate([batch.features for batch in batches]),
            torch.cat([batch.digests for batch in batches]),
            [cause for batch in batches for cause in batch.causes],
        )

    @property
    def usable(self) -> Tensor:
        """The indices of the sources that have no cause."""
        return torch.tensor([index for index, cause in enumerate(self.causes) if not cause], dtype=torch.int64)

    def errors(self, sources: Sequence[Source]) -> list[UnusableAudio]:
        return [UnusableAudio(str(source), cause) for source, cause in zip(sources, self.causes) if cause]


def plan_batches(groups: Sequence[Sequence[Source]]) -> list[slice]:
    """Runs of whole groups, such as the files of one trial, that fit in a batch."""
    sizes = [sum(source.stored_bytes() + SOURCE_BYTES for source in group) for group in groups]
    return list(spans(offsets_of(sizes), BATCH_BYTES))


def decode_all(sources: Sequence[Source], rate: int, channel: int | None = None) -> list[Sound | str]:
    """The sound of each source, or why it has none."""

    def attempt(source: Source) -> Sound | str:
        try:
            return audio.load(source, rate, channel)
        except UnusableAudio as error:
            return error.cause

    return parallel_map(attempt, sources)


def extract_all(sounds: Sequence[Sound | str], system: Extracts) -> Extracted:
    waveforms = [torch.zeros(0) if isinstance(sound, str) else torch.from_numpy(sound.samples) for sound in sounds]
    features = system.extract(waveforms)
    digests = torch.tensor([0 if isinstance(sound, str) else sound.digest for sound in sounds])
    causes = [_cause(sound, seconds, system.sample_rate) for sound, seconds in zip(sounds, features.seconds.tolist())]
    return Extracted(features, digests, causes)


def _cause(sound: Sound | str, seconds: float, rate: int) -> str | None:
    if isinstance(sound, str):
        return sound
    if not seconds and len(sound.samples) >= LONG_ENOUGH_SECONDS * rate:
        return NO_SPEECH
    if seconds < limits.LEAST_SPEECH_SECONDS:
        return f"has under {limits.LEAST_SPEECH_SECONDS} s of speech; use a longer recording of a voice"
    return None


class Extractor:
    """Called on one batch of sources at a time. `progress` is then told their number."""

    def __init__(
        self,
        system: Extracts,
        channel: int | None = None,
        cache: FeatureCache | None = None,
        stopwatch: Stopwatch | None = None,
        progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        self.system = system
        self.channel = channel
        self.cache = cache
        self.stopwatch = stopwatch or Stopwatch(system.compute.device)
        self.progress = progress

    def __call__(self, sources: Sequence[Source]) -> Extracted:
        batch = self._compute(sources) if self.cache is None else self._through(self.cache, sources)
        self.progress(len(sources))
        return batch

    def _compute(self, sources: Sequence[Source]) -> Extracted:
        with self.stopwatch.stage("decoding"):
            sounds = decode_all(sources, self.system.sample_rate, self.channel)
        with self.stopwatch.stage("features"):
            return extract_all(sounds, self.system)

    def _through(self, cache: FeatureCache, sources: Sequence[Source]) -> Extracted:
        with self.stopwatch.stage("cache"):
            key = self._key(cache, sources)
            entry = cache.get(key)
        if entry:
            return _from_entry(*entry, self.system.compute.device)
        made = self._compute(sources)
        with self.stopwatch.stage("cache"):
            if key == self._key(cache, sources):  # Otherwise a file changed while we read it.
                cache.put(key, *_as_entry(made))
                cache.trim()
        return made

    def _key(self, cache: FeatureCache, sources: Sequence[Source]) -> str:
        compute = self.system.compute
        settings = (*self.system.extraction_settings, compute.device.type, compute.backend, self.channel)
        return cache.key(settings, parallel_map(_fingerprint, sources))


def _fingerprint(source: Source) -> bytes:
    try:
        return source.fingerprint()
    except (OSError, UnusableAudio) as error:
        return repr(error).encode()


def _as_entry(batch: Extracted) -> tuple[dict[str, Tensor], dict]:
    streams = batch.features.streams
    tensors = {"seconds": batch.features.seconds, DIGESTS: batch.digests}
    tensors |= prefixed("rows/", {name: stream.rows for name, stream in streams.items()})
    tensors |= prefixed("offsets/", {name: stream.offsets.clone() for name, stream in streams.items()})
    return tensors, {"causes": batch.causes}


def _from_entry(tensors: dict[str, Tensor], notes: dict, device: torch.device) -> Extracted:
    offsets = section(tensors, "offsets/")
    streams = {name: Ragged(rows, offsets[name]) for name, rows in section(tensors, "rows/").items()}
    return Extracted(Features.of(streams, tensors["seconds"]).to(device), tensors[DIGESTS], notes["causes"])
