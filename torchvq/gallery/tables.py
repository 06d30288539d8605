"""The tables of a gallery, each read against a checksum. `docs/gallery-format.md` describes them."""

from __future__ import annotations

import json
import math
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import safetensors.torch

from torchvq.core.tensor_file import prefixed, section
from torchvq.gallery.packing import Layout
from torchvq.models.base import Tensors

APPLICATION_ID = int.from_bytes(b"tvqg")
VERSION = 3
PAGE_BYTES = 1024
# SQLite moves the start of a row between pages, and may leave old copies that `secure_delete` never finds.
# What follows a page of zeros lies on overflow pages, which stay in place and are wiped.
PADDING = f"padding BLOB DEFAULT (zeroblob({PAGE_BYTES}))"
SCHEMA = (
    "CREATE TABLE header (checksum INTEGER, settings TEXT)",
    f"CREATE TABLE learned ({PADDING}, tensors BLOB)",
    f"CREATE TABLE speakers (id INTEGER PRIMARY KEY, spelling INTEGER, checksum INTEGER, {PADDING}, "
    "name BLOB, seconds REAL, recordings INTEGER, recordings_checksum INTEGER, models BLOB)",
    f"CREATE TABLE recordings (speaker INTEGER, digest INTEGER, {PADDING}, "
    "file BLOB, start REAL, stop REAL, seconds REAL, features BLOB)",
    "CREATE INDEX speakers_by_spelling ON speakers (spelling)",
    "CREATE INDEX recordings_by_speaker ON recordings (speaker)",
    "CREATE INDEX recordings_by_digest ON recordings (digest)",
)
SETUP = (
    f"PRAGMA page_size = {PAGE_BYTES}",
    "PRAGMA auto_vacuum = NONE",
    "BEGIN",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    *SCHEMA,
    "COMMIT",
)
SPEAKER_COLUMNS = "id, name, seconds, recordings, recordings_checksum, models"
RECORDING_COLUMNS = "digest, file, start, stop, seconds, features"
SPEAKER_NUMBERS = struct.Struct("<qdqq")
RECORDING_NUMBERS = struct.Struct("<qddd")
WHOLE_FILE = math.inf  # The `stop` of a recording that runs to its file's end.


@dataclass(frozen=True)
class Header:
    recipe: dict[str, Any]
    false_accept: float
    revision: str = ""  # Drawn anew by every change.
    speakers: int = 0
    speakers_checksum: int = 0  # The sum of theirs, which shows a lost row.
    learned_checksum: int = 0
    models: Layout = field(default_factory=list)
    streams: Layout = field(default_factory=list)


class SpeakerRow(NamedTuple):
    id: int
    name: bytes
    seconds: float
    recordings: int
    recordings_checksum: int
    models: bytes

    def checksum(self) -> int:
        numbers = SPEAKER_NUMBERS.pack(self.id, self.seconds, self.recordings, self.recordings_checksum)
        return crc32(self.models, crc32(numbers + self.name))


class RecordingRow(NamedTuple):
    digest: int
    file: bytes
    start: float
    stop: float
    seconds: float
    features: bytes

    def checksum(self) -> int:
        numbers = RECORDING_NUMBERS.pack(self.digest, self.start, self.stop, self.seconds)
        return crc32(self.features, crc32(numbers + self.file))


def total_checksum(rows: Iterable[SpeakerRow | RecordingRow]) -> int:
    return sum(row.checksum() for row in rows)


def encoded(name: str) -> bytes:
    """The name of a file or folder may be no valid Unicode, which a TEXT column would refuse."""
    return name.encode("utf-8", "surrogatepass")


def decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def _spelling(name: str) -> int:
    """The same for names that differ only in case or spacing. An index of the names themselves could not be wiped."""
    return crc32(encoded(" ".join(name.casefold().split())))


def _require(intact: bool, part: str) -> None:
    if not intact:
        raise ValueError(f"the checksum of {part} does not match")


@dataclass(frozen=True)
class Tables:
    """Within one transaction."""

    connection: sqlite3.Connection

    def header(self) -> Header:
        """Read first, as it refuses any trigger or view that the file would have us run."""
        schema = self.connection.execute("SELECT sql FROM sqlite_master")
        if {statement for (statement,) in schema} != set(SCHEMA):
            raise ValueError("its tables are not a gallery's")
        ((checksum, settings),) = self.connection.execute("SELECT checksum, CAST(settings AS BLOB) FROM header")
        _require(crc32(settings) == checksum, "the header")
        return Header(**json.loads(settings))

    def write_header(self, header: Header) -> None:
        settings = json.dumps(asdict(header))
        self.connection.execute("DELETE FROM header")
        self.connection.execute("INSERT INTO header VALUES (?, ?)", (crc32(settings.encode()), settings))

    def learned(self, header: Header) -> tuple[Tensors, Tensors]:
        """The shared tensors, and the calibration."""
        ((packed,),) = self.connection.execute("SELECT tensors FROM learned")
        _require(crc32(packed) == header.learned_checksum, "what the speakers share")
        tensors = safetensors.torch.load(packed)
        return section(tensors, "shared/"), section(tensors, "calibration/")

    def write_learned(self, shared: Tensors, calibration: Tensors) -> int:
        """Returns their checksum."""
        tensors = prefixed("shared/", shared) | prefixed("calibration/", calibration)
        packed = safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in tensors.items()})
        self.connection.execute("DELETE FROM learned")
        self.connection.execute("INSERT INTO learned (tensors) VALUES (?)", (packed,))
        return crc32(packed)

    def all_speakers(self, header: Header) -> Iterator[SpeakerRow]:
        """In no order. They are known to be sound only once the last is read."""
        checksum = 0
        for row in map(SpeakerRow._make, self.connection.execute(f"SELECT {SPEAKER_COLUMNS} FROM speakers")):
            checksum += row.checksum()
            yield row
        _require(checksum == header.speakers_checksum, "the speakers")

    def spelled_like(self, name: str) -> list[SpeakerRow]:
        return self._speakers("spelling = ?", _spelling(name))

    def owners_of(self, digest: int) -> list[SpeakerRow]:
        return self._speakers("id IN (SELECT speaker FROM recordings WHERE digest = ?)", digest)

    def _speakers(self, condition: str, value: int) -> list[SpeakerRow]:
        found = self.connection.execute(f"SELECT checksum, {SPEAKER_COLUMNS} FROM speakers WHERE {condition}", (value,))
        rows = [(checksum, SpeakerRow(*values)) for checksum, *values in found]
        _require(all(row.checksum() == checksum for checksum, row in rows), "a speaker")
        return [row for _, row in rows]

    def unused_id(self) -> int:
        """No speaker has this one, or a higher."""
        ((highest,),) = self.connection.execute("SELECT max(id) FROM speakers")
        return (highest or 0) + 1

    def write_speaker(self, row: SpeakerRow) -> int:
        """In place of any with its id. Returns its checksum."""
        checksum = row.checksum()
        self.connection.execute(
            f"INSERT OR REPLACE INTO speakers (spelling, checksum, {SPEAKER_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (_spelling(decoded(row.name)), checksum, *row),
        )
        return checksum

    def delete_speaker(self, speaker: int) -> None:
        self.connection.execute("DELETE FROM speakers WHERE id = ?", (speaker,))
        self.connection.execute("DELETE FROM recordings WHERE speaker = ?", (speaker,))

    def recordings(self, speaker: int, checksum: int) -> list[RecordingRow]:
        found = self.connection.execute(f"SELECT {RECORDING_COLUMNS} FROM recordings WHERE speaker = ?", (speaker,))
        rows = sorted(map(RecordingRow._make, found))
        _require(total_checksum(rows) == checksum, "a speaker's recordings")
        return rows

    def write_recordings(self, speaker: int, rows: Sequence[RecordingRow]) -> int:
        """Returns their checksum."""
        self.connection.executemany(
            f"INSERT INTO recordings (speaker, {RECORDING_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(speaker, *row) for row in rows],
        )
        return total_checksum(rows)
