"""Who spoke when, for those who have enrolled nobody."""

import os
from contextlib import suppress

import torch

from torchvq.audio import stream
from torchvq.core.errors import DigitalSilence, require_count
from torchvq.core.isolation import isolated
from torchvq.diarization import voices
from torchvq.diarization.turns import Turn
from torchvq.features.silero import SAMPLE_RATE
from torchvq.gallery import inputs
from torchvq.gallery.gallery import Gallery
from torchvq.gallery.inputs import Audio
from torchvq.kernels import Compute
from torchvq.systems.encoder import installed_encoder

MOST_SPEAKERS = 500


@isolated()
def diarize(
    audio: Audio,
    *,
    speakers: int | None = None,
    gallery: Gallery | str | os.PathLike | None = None,
    rate: int | None = None,
    channel: int | None = None,
    track: int | None = None,
    device: str | torch.device = "auto",
    backend: str = "auto",
) -> list[Turn]:
    """The turns of `speaker_1`, `speaker_2` and so on, in order of appearance. With no speech there are none.

    `speakers` is how many voices there are, if that is known. Those enrolled in `gallery` get their names.
    """
    if speakers is not None:
        require_count("speakers", speakers, MOST_SPEAKERS)
    channel = inputs.as_channel(channel)
    compute = Compute.choose(device, backend)
    encoder = installed_encoder(compute)
    if gallery is not None and not isinstance(gallery, Gallery):
        gallery = Gallery(gallery, device=device, backend=backend)
    namer = None if gallery is None else gallery._namer()
    source = inputs.one_source(audio, rate, track)
    turns: list[Turn] = []
    with suppress(DigitalSilence):
        turns = voices.diarize(stream(source, SAMPLE_RATE, channel), encoder, speakers, compute)
    if namer is None or not turns:
        return turns
    again = stream(source, namer.system.sample_rate, channel)
    return voices.name_voices(turns, again, namer, keep_apart=speakers is not None)
