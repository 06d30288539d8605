"""The unit that audio travels in, and the limits on it."""

from numpy.typing import NDArray

from torchvq.core import limits
from torchvq.core.errors import UnusableAudio

# Float32 (samples, channels), and their rate.
Block = tuple[NDArray, int]


def block_length(channels: int) -> int:
    """Every source cuts its audio alike, so that lossless copies give the very same waveform."""
    return (1 << 20) // max(2, channels)


def check_format(label: str, rate: int, channels: int, samples: float) -> None:
    if not limits.LOWEST_RATE <= rate <= limits.HIGHEST_RATE:
        allowed = f"{limits.LOWEST_RATE:,} to {limits.HIGHEST_RATE:,} Hz"
        raise UnusableAudio(label, f"its rate of {rate:,} Hz is outside {allowed}; resample it")
    if channels > limits.CHANNELS:
        raise UnusableAudio(label, f"has {channels} channels, over the limit of {limits.CHANNELS}; mix it down")
    if samples > limits.HOURS * 3600 * rate:
        raise UnusableAudio(label, f"is longer than the limit of {limits.HOURS} hours; split it")
