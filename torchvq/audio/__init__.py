"""The one place where audio enters: a source becomes a mono waveform at a given rate."""

from torchvq.audio.blocks import Span
from torchvq.audio.sources import AudioFile, Excerpts, Samples, Source, Upload
from torchvq.audio.waveform import Sound, load, stream

__all__ = ["AudioFile", "Excerpts", "Samples", "Sound", "Source", "Span", "Upload", "load", "stream"]
