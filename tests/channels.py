"""What codecs, resamplers and telephones do to 16 kHz speech. Each returns 16 kHz again."""

import io

import av
import numpy as np
import scipy.signal
import soxr

RATE = 16_000


def as_16_bit(samples):
    return (np.round(samples * 2**15) / 2**15).astype(np.float32)


def mp3(samples):
    """As `ffmpeg -i x.wav x.mp3` does: at 24 kbit/s, which cuts near 5.6 kHz."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        stream = container.add_stream("libmp3lame", rate=RATE, layout="mono")
        stream.bit_rate = 24_000
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], format="fltp", layout="mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    with av.open(file) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def sampled_at(rate):
    return lambda samples: soxr.resample(as_16_bit(soxr.resample(samples, RATE, rate)), rate, RATE)


def telephone(samples):
    """300 to 3,400 Hz, with ordinary slopes."""
    line = scipy.signal.butter(4, [300, 3400], "band", fs=RATE, output="sos")
    return as_16_bit(scipy.signal.sosfilt(line, samples))


CHANNELS = {"mp3": mp3, "12 kHz": sampled_at(12_000), "8 kHz": sampled_at(8000), "telephone": telephone}
