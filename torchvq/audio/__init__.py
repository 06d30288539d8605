"""The one place where audio enters: a source becomes a mono waveform at a given rate."""

from torchvq.audio.sources import AudioFile, Samples, Source
from torchvq.audio.waveform import Sound, load, stream

__all__ = ["AudioFile", "Samples", "Sound", "Source", "load", "stream"]
