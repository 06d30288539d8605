"""The verbs that tell who spoke when. They import what they need late, so that the other verbs start sooner."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchvq.audio import stream
from torchvq.core.errors import UnusableAudio
from torchvq.core.isolation import isolated
from torchvq.diarization.turns import Turn
from torchvq.gallery import inputs
from torchvq.gallery.base import GalleryBase
from torchvq.gallery.inputs import Audio, Chunk

if TYPE_CHECKING:
    from torchvq.diarization.naming import Namer
    from torchvq.gallery.listener import Listener


class Timelines(GalleryBase):
    @isolated()
    def timeline(
        self,
        audio: Audio,
        *,
        speaker: str | None = None,
        rate: int | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> list[Turn]:
        """Who spoke when, in a recording of any length; or only when `speaker` did. Silence lies between the turns."""
        from torchvq.diarization.timeline import find_turns

        namer = self._namer()
        if speaker is not None:
            self._store.ask(lambda snapshot: self._known(snapshot, speaker))
        source = inputs.one_source(audio, rate, track)
        turns = find_turns(stream(source, namer.system.sample_rate, inputs.as_channel(channel)), namer)
        if speaker is not None:
            return [turn for turn in turns if turn.speaker == inputs.as_name(speaker)]
        if not turns:
            raise UnusableAudio(str(source), "holds no speech; check the recording and its channel")
        return turns

    @isolated()
    def listen(
        self,
        audio: Audio | Iterable[Chunk] | None = None,
        *,
        rate: int | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> Listener:
        """Name the voices in a live stream. Iterate over the listener or, with no `audio`, push chunks to it.

        `audio` is a pipe, a file or an iterable of chunks. `rate` is that of arrays, and of raw 16-bit mono bytes.
        """
        from torchvq.gallery.listener import Listener

        return Listener(self._namer, audio, rate, channel, track)

    def _namer(self) -> Namer:
        from torchvq.diarization.naming import Namer

        enrolled = self._enrolled()
        return Namer(enrolled.system, enrolled.scorer, enrolled.names, self._threshold(enrolled))
