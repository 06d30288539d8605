"""The parts of recordings that Silero takes for speech, at any sample rate."""

from collections.abc import Sequence

import soxr
import torch
from torch import Tensor

from torchvq.features.silero import SAMPLE_RATE
from torchvq.features.vad import VadSettings, speech_spans

BLOCK_SAMPLES = SAMPLE_RATE // 100
# Speech reaches its level in this many blocks, as no click or bump does.
LEVEL_BLOCKS = 30
LEAST_LEVEL = 0.1


def speech_parts(waveforms: Sequence[Tensor], rate: int, settings: VadSettings) -> list[list[Tensor]]:
    """Each waveform's spans of speech, apart, as a joint would be a click. One with none gets one empty part."""
    if rate == SAMPLE_RATE:
        heard = waveforms
    else:
        heard = [torch.from_numpy(soxr.resample(waveform.numpy(), rate, SAMPLE_RATE)) for waveform in waveforms]
    return [
        [waveform[start:stop] for start, stop in (spans * rate // SAMPLE_RATE).tolist()] or [waveform[:0]]
        for waveform, spans in zip(waveforms, speech_spans([*map(_audible, heard)], settings))
    ]


def _audible(waveform: Tensor) -> Tensor:
    """Louder, if a click has set the peak and left the speech too quiet for Silero."""
    if len(waveform) <= 2 * LEVEL_BLOCKS * BLOCK_SAMPLES:
        return waveform
    peaks = waveform.unfold(0, BLOCK_SAMPLES, BLOCK_SAMPLES).abs().amax(1)
    level = float(peaks.topk(LEVEL_BLOCKS).values[-1])
    return (waveform * (LEAST_LEVEL / level)).clamp_(-1, 1) if 0 < level < LEAST_LEVEL else waveform
