"""The verbs that tell who spoke when."""

from torchvq import audio as audio_input
from torchvq.core.errors import UnusableAudio
from torchvq.core.isolation import isolated
from torchvq.gallery import inputs
from torchvq.gallery.base import GalleryBase
from torchvq.gallery.inputs import Audio
from torchvq.gallery.results import Turn


class Timelines(GalleryBase):
    @isolated()
    def timeline(self, audio: Audio, *, rate: int | None = None, channel: int | None = None) -> list[Turn]:
        """Who spoke when, in a recording of any length. Silence lies between the turns."""
        from torchvq.diarization.timeline import find_turns

        contents = self._enrolled()
        source = inputs.one_source(audio, rate)
        blocks = audio_input.stream(source, contents.system.sample_rate, inputs.as_channel(channel))
        found = find_turns(blocks, contents.system, contents.scorer, contents.names, self._threshold(contents))
        turns = [Turn(*turn) for turn in found]
        if not turns:
            raise UnusableAudio(str(source), "holds no speech; check the recording and its channel")
        return turns
