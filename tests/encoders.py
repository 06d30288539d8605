"""One synthetic utterance as the bytes of many formats, made without any system program."""

import io
import struct
from functools import partial

import av
import numpy as np
import soundfile

from torchvq.corpora.synthetic import RATE, speak


def speech(seconds=2.0, voice=0, take=0):
    """16-bit samples, which every lossless format holds exactly."""
    return (speak(0, voice, take, seconds) * 32767).astype(np.int16)


def with_soundfile(format, subtype, samples, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, samples / 32768 if subtype in ("FLOAT", "DOUBLE") else samples, rate, subtype, format=format)
    return file.getvalue()


def with_ffmpeg(format, codec, samples, rate=RATE, video_seconds=0, **options):
    file = io.BytesIO()
    with av.open(file, "w", format, options | {"fflags": "bitexact"}) as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if video_seconds else None
        if codec:
            track = container.add_stream(codec, rate=rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(track.encode(frame) + track.encode(None))
        if video:
            for picture in [*np.zeros((video_seconds, 16, 16, 3), np.uint8), None]:
                container.mux(video.encode(None if picture is None else av.VideoFrame.from_ndarray(picture)))
    return file.getvalue()


def shortened_sphere(samples):
    """SPHERE around the simplest stream of shorten 2: each block of 256 samples is coded with no prediction."""

    def rice(value, width):
        return "0" * (value >> width) + format(1 << width | value & ((1 << width) - 1), "b")

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    signed_16_bits, channels, block, verbatim, plain, stop = 5, 1, 256, 9, 0, 4
    bits = [number(value) for value in (signed_16_bits, channels, block, 0, 0, 0)]
    bits += [rice(verbatim, 2), rice(44, 5), *(rice(byte, 8) for byte in with_soundfile("WAV", None, samples)[:44])]
    for values in samples.reshape(-1, block).tolist():
        bits += [rice(plain, 2), rice(12, 3), *(rice(2 * v if v >= 0 else -2 * v - 1, 13) for v in values)]
    stream = "".join(bits) + rice(stop, 2)
    stream += "0" * (-len(stream) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\nsample_rate -i {RATE}\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\2" + int(stream, 2).to_bytes(len(stream) // 8)


def wav_stating(size, samples):
    """A WAV file whose header states `size` bytes of audio."""
    file = bytearray(with_soundfile("WAV", "PCM_16", samples))
    file[4:8], file[40:44] = struct.pack("<I", min(size + 36, 0xFFFFFFFF)), struct.pack("<I", size)
    return bytes(file)


LOSSLESS = {
    **{f"wav-{kind}": partial(with_soundfile, "WAV", kind) for kind in ("PCM_16", "PCM_24", "FLOAT", "DOUBLE")},
    **{name: partial(with_soundfile, name, None) for name in ("RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")},
    "alac": partial(with_ffmpeg, "ipod", "alac"),
    "mka": partial(with_ffmpeg, "matroska", "flac"),
    "shorten": shortened_sphere,
}
LOSSY = {
    **{f"wav-{kind}": partial(with_soundfile, "WAV", kind) for kind in ("PCM_U8", "ULAW", "IMA_ADPCM", "GSM610")},
    "vorbis": partial(with_soundfile, "OGG", "VORBIS"),
    "opus": partial(with_soundfile, "OGG", "OPUS"),
    "mp3": partial(with_ffmpeg, "mp3", "libmp3lame", rate=44_100),
    "mp3-in-wav": partial(with_ffmpeg, "wav", "libmp3lame"),
    "aac": partial(with_ffmpeg, "adts", "aac"),
    "m4a": partial(with_ffmpeg, "mp4", "aac", movflags="frag_keyframe+empty_moov"),
    "webm": partial(with_ffmpeg, "webm", "libopus", rate=48_000),
    "video": partial(with_ffmpeg, "mp4", "aac", video_seconds=5),
}
FORMATS = LOSSLESS | LOSSY
