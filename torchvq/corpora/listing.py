"""What manifests and Kaldi tables share: they name files, and can name one twice."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError


def locate(place: str, typed: str, bases: Sequence[Path]) -> Path:
    """The file that a table names, with either kind of slash and either spelling of its accents."""
    for base in bases:
        for spelling in _spellings(typed):
            if os.path.isfile(os.path.join(base, spelling)):
                return base / spelling
    raise TorchVQError(f"{place}: there is no file {typed}; give its full path, or its path from {bases[0]}")


def _spellings(typed: str) -> Iterator[str]:
    slashed = os.path.expanduser(typed.replace("\\", "/"))
    yield slashed
    yield typed
    for form in ("NFC", "NFD"):
        yield unicodedata.normalize(form, slashed)


class _Claim(NamedTuple):
    line: int
    speaker: str
    side: str


class Claims:
    """Who each recording has been said to belong to, and on which side of the split."""

    def __init__(self) -> None:
        self._first: dict[object, _Claim] = {}

    def add(self, table: Path, line: int, source: AudioFile, speaker: str, side: str = "") -> bool:
        """Whether the recording is new. A repeat is noted, and a contradiction refused."""
        key = os.path.realpath(source.path), source.start, source.end
        earlier = self._first.setdefault(key, claim := _Claim(line, speaker, side))
        if earlier is claim:
            return True
        repeat = f"{table}, line {line}: {source} is also on line {earlier.line}"
        if speaker != earlier.speaker:
            raise TorchVQError(f"{repeat}, as {earlier.speaker} and not {speaker}; give it one speaker")
        if side != earlier.side:
            raise TorchVQError(f"{repeat}, in another split; keep it on one side")
        logging.getLogger(__name__).warning("%s, and counts once", repeat)
        return False
