"""An SRT or WebVTT transcript, written again with each cue's speaker and nothing else changed."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pysubs2.formats.subrip import SubripFormat
from pysubs2.formats.webvtt import WebVTTFormat

from torchvq.core.errors import TorchVQError
from torchvq.corpora.text import read_text
from torchvq.diarization.turns import Turn

ARROW = "-->"
VOICE_TAG = re.compile(r"^<v[ .][^>]*>")
# SRT has no escapes, so what players would take for markup becomes its full-width form.
SRT_MARKUP = str.maketrans("<>{}\\", "\uff1c\uff1e\uff5b\uff5d\uff3c")


class Cue(NamedTuple):
    start: float  # Seconds.
    end: float
    text_line: int  # The index of its first line of text.


@dataclass(frozen=True)
class Transcript:
    """pysubs2 reads the times. The lines are kept as they are, since it drops WebVTT's notes, ids and positions."""

    lines: list[str]
    cues: list[Cue]
    is_webvtt: bool

    @staticmethod
    def read(path: Path) -> "Transcript":
        text = read_text(path)
        is_webvtt = WebVTTFormat.guess_format(text) is not None
        syntax = WebVTTFormat if is_webvtt else SubripFormat
        lines = text.split("\n")
        cues = []
        for number, line in enumerate(lines, 1):
            stamps = syntax.TIMESTAMP.findall(line) if ARROW in line else []
            if len(stamps) == 2:
                start, end = (syntax.timestamp_to_ms(stamp) / 1000 for stamp in stamps)
                cues.append(Cue(start, end, text_line=number))
        if not cues:
            raise TorchVQError(f"{path}: has no times like 00:00:01,000 --> 00:00:02,500; give an SRT or WebVTT file")
        return Transcript(lines, cues, is_webvtt)

    def with_speakers(self, turns: Sequence[Turn]) -> str:
        """A cue goes to whoever speaks most of it. One of an unknown voice, or of none, stays as it is."""
        speakers = list(dict.fromkeys(turn.speaker for turn in turns))
        places = {speaker: place for place, speaker in enumerate(speakers)}
        owners = np.array([places[turn.speaker] for turn in turns], int)
        times = np.array([(turn.start, turn.end) for turn in turns]).reshape(-1, 2)
        lines = list(self.lines)
        for start, end, index in self.cues:
            during = slice(times[:, 1].searchsorted(start), times[:, 0].searchsorted(end))
            seconds = np.bincount(owners[during], np.diff(times[during].clip(start, end))[:, 0])
            has_text = index < len(lines) and lines[index].strip()
            if has_text and seconds.any() and (speaker := speakers[seconds.argmax()]):
                lines[index] = self._said_by(speaker, lines[index])
        return "\n".join(lines)

    def _said_by(self, speaker: str, line: str) -> str:
        name = " ".join(speaker.split())
        if self.is_webvtt:
            return f"<v {html.escape(name, quote=False)}>{VOICE_TAG.sub('', line)}"
        return f"{name.translate(SRT_MARKUP)}: {line}"
