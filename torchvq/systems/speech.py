"""The parts of recordings that Silero takes for speech, at any sample rate."""

from collections.abc import Sequence

import soxr
import torch
from torch import Tensor

from torchvq.features.silero import SAMPLE_RATE
from torchvq.features.vad import VadSettings, speech_spans


def speech_parts(waveforms: Sequence[Tensor], rate: int, settings: VadSettings) -> list[list[Tensor]]:
    """Each waveform's spans of speech, apart, as a joint would be a click. One with none gets one empty part."""
    if rate == SAMPLE_RATE:
        heard = waveforms
    else:
        heard = [torch.from_numpy(soxr.resample(waveform.numpy(), rate, SAMPLE_RATE)) for waveform in waveforms]
    return [
        [waveform[start:stop] for start, stop in (spans * rate // SAMPLE_RATE).tolist()] or [waveform[:0]]
        for waveform, spans in zip(waveforms, speech_spans(heard, settings))
    ]
