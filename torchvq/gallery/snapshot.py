"""One state of a gallery, read only as far as it is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.core.ragged import offsets_of
from torchvq.features.streams import Features
from torchvq.gallery import packing
from torchvq.gallery.database import Database
from torchvq.gallery.tables import WHOLE_FILE, Header, RecordingRow, SpeakerRow, Tables, decoded, encoded
from torchvq.models.base import Tensors
from torchvq.systems.base import Enrolled, Scorer, System
from torchvq.systems.enrollment import EnrollmentFeatures, Origin

# Up to this many, a change checks every speaker's row for damage, and compares voices with everyone's.
# Past it, the cost of a change stops growing.
SMALL_GALLERY_SPEAKERS = 2000


class Outdated(Exception):
    """The gallery has changed since the snapshot. Whoever reads it starts again from the latest."""


@dataclass(frozen=True, eq=False)
class _FeatureReader:
    """`Enrolled.features_of`. It outlasts any change that leaves the speakers who are asked for as they were."""

    database: Database
    header: Header
    ids: NDArray  # (S,)
    checksums: NDArray  # (S,), of each speaker's recordings

    def __call__(self, speakers: Tensor) -> Features:
        places = speakers.numpy(force=True)
        wanted = zip(self.ids[places].tolist(), self.checksums[places].tolist())
        with self.database.transaction() as connection:
            tables = Tables(connection)
            latest = tables.header()
            try:
                recordings = [tables.recordings(speaker, checksum) for speaker, checksum in wanted]
            except ValueError:
                if latest.revision == self.header.revision:
                    raise
                raise Outdated from None
        return _features(recordings, self.header)


def _features(speakers: Sequence[list[RecordingRow]], header: Header) -> Features:
    rows = [row for own in speakers for row in own]
    streams = packing.unpack_streams([row.features for row in rows], header.streams)
    seconds = torch.tensor([row.seconds for row in rows], dtype=torch.float64)
    return Features(streams, seconds, offsets_of([len(own) for own in speakers]))


class Snapshot:
    """It holds no lock. Any read may raise `Outdated`, and none mixes two states."""

    def __init__(self, database: Database, header: Header, system: System) -> None:
        self.database = database
        self.header = header
        self.system = system
        self._loaded: tuple[list[str], Enrolled] | None = None
        self._scorer: Scorer | None = None

    @contextmanager
    def _reading(self) -> Iterator[Tables]:
        with self.database.transaction() as connection:
            tables = Tables(connection)
            if tables.header().revision != self.header.revision:
                raise Outdated
            yield tables

    @property
    def false_accept(self) -> float:
        return self.header.false_accept

    @property
    def is_small(self) -> bool:
        return self.header.speakers <= SMALL_GALLERY_SPEAKERS

    @property
    def names(self) -> list[str]:
        """Sorted, as the rows of `enrolled` and the columns of scores are."""
        return self._load()[0]

    @property
    def enrolled(self) -> Enrolled:
        return self._load()[1]

    @property
    def scorer(self) -> Scorer:
        if self._scorer is None:
            self._scorer = self.system.scorer(self.enrolled)
        return self._scorer

    def _load(self) -> tuple[list[str], Enrolled]:
        if self._loaded is None:
            self._loaded = self._read_everyone()
        return self._loaded

    def _read_everyone(self) -> tuple[list[str], Enrolled]:
        names = list[str]()
        ids = list[int]()
        checksums = list[int]()
        models = bytearray()  # Keeping the rows instead would double the memory, and the time.
        with self._reading() as tables:
            shared, calibration = tables.learned(self.header)
            for row in tables.all_speakers(self.header):
                names.append(decoded(row.name))
                ids.append(row.id)
                checksums.append(row.recordings_checksum)
                models += row.models
        order = sorted(range(len(names)), key=names.__getitem__)
        stacked = packing.unpack_models(models, self.header.models, order)
        reader = _FeatureReader(self.database, self.header, np.take(ids, order), np.take(checksums, order))
        return [names[place] for place in order], Enrolled(stacked, shared, reader, calibration)

    def learned(self) -> tuple[Tensors, Tensors]:
        """The shared tensors, and the calibration."""
        with self._reading() as tables:
            return tables.learned(self.header)

    def all_speakers(self) -> list[SpeakerRow]:
        """In the order of their names."""
        with self._reading() as tables:
            return sorted(tables.all_speakers(self.header), key=attrgetter("name"))

    def find(self, names: Iterable[str]) -> dict[str, SpeakerRow]:
        """Those who are enrolled, in the order of their names."""
        with self._reading() as tables:
            return {
                name: row for name in sorted(names) for row in tables.spelled_like(name) if row.name == encoded(name)
            }

    def spelled_like(self, names: Iterable[str]) -> set[str]:
        """The enrolled names that may differ from one of these only in case or spacing."""
        with self._reading() as tables:
            return {decoded(row.name) for name in names for row in tables.spelled_like(name)}

    def owners_of(self, digests: Iterable[int]) -> dict[int, list[str]]:
        """Who has each recording."""
        with self._reading() as tables:
            return {digest: sorted(decoded(row.name) for row in tables.owners_of(digest)) for digest in digests}

    def kept(self, speakers: Iterable[SpeakerRow]) -> EnrollmentFeatures:
        """All that is stored of these speakers' recordings. They come in the order of their names."""
        with self._reading() as tables:
            recordings = {decoded(row.name): tables.recordings(row.id, row.recordings_checksum) for row in speakers}
        origins = {
            (name, row.digest): Origin(decoded(row.file), row.start, None if row.stop == WHOLE_FILE else row.stop)
            for name, own in recordings.items()
            for row in own
        }
        digests = torch.tensor([digest for _, digest in origins], dtype=torch.int64)
        return EnrollmentFeatures(list(recordings), _features(list(recordings.values()), self.header), digests, origins)
