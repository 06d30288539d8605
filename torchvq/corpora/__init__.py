"""Layouts of speech corpora. Readers return metadata only, and nothing downstream knows the layout."""

import logging
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_choice, require_range
from torchvq.corpora.corpus import Corpus, Recording, on_track
from torchvq.corpora.folders import check_pattern, read_folder
from torchvq.corpora.kaldi import read_kaldi
from torchvq.corpora.librispeech import read_librispeech
from torchvq.corpora.manifest import read_manifest
from torchvq.corpora.timit import read_timit

LAYOUTS = ("synthetic", "librispeech", "folder", "timit", "kaldi", "csv")
SYNTHETIC_SPEAKERS = 50
LARGEST_SEED = 2**63 - 1
MOST_JOINED = 10_000
LARGEST_TEST_SHARE = 0.99


@dataclass(frozen=True)
class DataSettings:
    name: str = "synthetic"
    root: str | None = None
    join: int = 1
    test_share: float = 0.3
    speakers: int | None = None
    channel: int | None = None
    seed: int = 0
    subset: str | None = None
    download: bool = False
    track: int | None = None
    pattern: str | None = None
    path_column: str | None = None
    speaker_column: str | None = None
    split_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None

    def __post_init__(self) -> None:
        require_choice("data", self.name, LAYOUTS)
        require_range("data.join", self.join, 1, MOST_JOINED)
        require_range("data.test_share", self.test_share, 0, LARGEST_TEST_SHARE)
        require_range("data.seed", self.seed, 0, LARGEST_SEED)
        if self.speakers is not None:
            require_range("data.speakers", self.speakers, 1, limits.SPEAKERS)
        if self.channel is not None:
            require_range("data.channel", self.channel, 1, limits.CHANNELS)
        if self.track is not None:
            require_range("data.track", self.track, 1, limits.TRACKS)
        if self.name == "synthetic" and self.root:
            raise TorchVQError("data.root is set, but data=synthetic reads no files: add data=folder or another layout")
        if self.name != "synthetic" and not self.root:
            raise TorchVQError(f"data={self.name} needs a path: add data.root=PATH")
        if self.name != "librispeech" and (self.download or self.subset):
            raise TorchVQError("data.download and data.subset are for LibriSpeech: add data=librispeech")
        if self.name != "csv" and self._columns:
            raise TorchVQError(f"data.{min(self._columns)}_column is for a manifest: add data=csv")
        if self.pattern is not None:
            if self.name != "folder":
                raise TorchVQError("data.pattern is for a folder of files: add data=folder")
            check_pattern(self.pattern)

    @property
    def _columns(self) -> dict[str, str]:
        """The heading that was chosen for each column of a manifest."""
        settings = vars(self).items()
        return {key.removesuffix("_column"): value for key, value in settings if key.endswith("_column") and value}

    @property
    def description(self) -> str:
        return f"{self.name} {self.root}" if self.root else "synthetic voices"

    def read(self) -> Corpus:
        """The corpus, not yet split. With `speakers`, only that many, the first by name."""
        if self.root is None:
            return _synthetic(self.speakers or SYNTHETIC_SPEAKERS, self.seed)
        root = Path(os.path.expanduser(self.root)).absolute()
        if not (self.download or os.path.exists(root)):
            raise TorchVQError(f"data.root={self.root} does not exist: check the path")
        if self.name == "csv" and root.is_dir():
            raise TorchVQError(f"data.root={self.root} is a folder: name the manifest's file, or use data=folder")
        if self.name == "folder" and root.is_file():
            raise TorchVQError(f"data.root={self.root} is a file: name a folder, or use data=csv for a manifest")
        corpus = self._read_layout(root)
        parts = (corpus.enroll, corpus.test, corpus.unassigned)
        names = set(sorted({recording.speaker for part in parts for recording in part})[: self.speakers])
        if not names:
            raise TorchVQError(f"data.root={self.root} lists no recordings: add some")
        note_lookalikes(names)
        chosen = ([recording for recording in part if recording.speaker in names] for part in parts)
        return Corpus(*(on_track(part, self.track) for part in chosen))

    def _read_layout(self, root: Path) -> Corpus:
        match self.name:
            case "librispeech":
                return read_librispeech(root, self.subset, self.download)
            case "folder":
                return read_folder(root, self.pattern)
            case "csv":
                return read_manifest(root, self._columns, self.track)
            case "kaldi":
                return read_kaldi(root)
        return read_timit(root)


def note_lookalikes(names: set[str]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(names):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (first := spellings.setdefault(plain, name)) != name:
            message = "%r and %r differ only in case or spacing, and are two speakers; spell them alike to join them"
            logging.getLogger(__name__).warning(message, first, name)


def _synthetic(speakers: int, seed: int) -> Corpus:
    from torchvq.corpora.synthetic import RECORDINGS_TO_ENROLL, RECORDINGS_TO_TEST, SyntheticRecording

    def recordings(takes: range) -> list[Recording]:
        return [
            Recording(f"synthetic-{voice:04}", SyntheticRecording(seed, voice, take))
            for voice in range(speakers)
            for take in takes
        ]

    takes = range(RECORDINGS_TO_ENROLL + RECORDINGS_TO_TEST)
    return Corpus(recordings(takes[:RECORDINGS_TO_ENROLL]), recordings(takes[RECORDINGS_TO_ENROLL:]))
