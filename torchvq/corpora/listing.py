"""What manifests and Kaldi tables share: they name files, and can name one twice."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError


def locate(place: str, typed: str, bases: Sequence[Path]) -> Path:
    """The file that a table names, with either kind of slash and either spelling of its accents."""
    slashed = os.path.expanduser(typed.replace("\\", "/"))
    for base in bases:
        for spelling in (slashed, typed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
            if os.path.isfile(base / spelling):
                return base / spelling
    raise TorchVQError(f"{place}: there is no file {typed}; give its full path, or its path from {bases[0]}")


class Claims:
    """Who each recording has been said to belong to, and on which side of the split."""

    def __init__(self) -> None:
        self._first: dict[object, tuple[int, str, str]] = {}

    def add(self, table: Path, line: int, source: AudioFile, speaker: str, side: str = "") -> bool:
        """Whether the recording is new. A repeat is noted, and a contradiction refused."""
        key = os.path.realpath(source.path), source.start, source.end
        earlier, earlier_speaker, earlier_side = self._first.setdefault(key, (line, speaker, side))
        if earlier == line:
            return True
        repeat = f"{table}, line {line}: {source} is also on line {earlier}"
        if speaker != earlier_speaker:
            raise TorchVQError(f"{repeat}, as {earlier_speaker} and not {speaker}; give it one speaker")
        if side != earlier_side:
            raise TorchVQError(f"{repeat}, in another split; keep it on one side")
        logging.getLogger(__name__).warning("%s, and counts once", repeat)
        return False
