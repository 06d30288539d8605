"""One synthetic utterance as the bytes of many formats, made without any system program."""

import io
import struct
from fractions import Fraction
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


def with_tracks(format, codec, tracks, video_seconds=0):
    """Each track is a list of (start in seconds, samples), so that it may start late or drop out."""
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        video = container.add_stream("mpeg4", rate=25, width=16, height=16) if video_seconds else None
        streams = [container.add_stream(codec, rate=RATE, layout="mono") for _ in tracks]
        packets = []
        for stream, pieces in zip(streams, tracks):
            for start, samples in pieces:
                frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
                frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
                encoder = av.CodecContext.create(codec, "w")
                encoder.sample_rate, encoder.layout, encoder.format = RATE, "mono", stream.format
                for packet in encoder.encode(frame) + encoder.encode(None):
                    if packet.size:
                        packet.pts = packet.dts = packet.pts + round(start * RATE)
                        packet.stream = stream
                        packets.append(packet)
        for picture in [*np.zeros((25 * video_seconds, 16, 16, 3), np.uint8), None] if video else []:
            packets += video.encode(None if picture is None else av.VideoFrame.from_ndarray(picture))
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def copied(format, contents, *spans):
    """The packets within each (start, end) in seconds, one after another and undecoded, as `ffmpeg -c copy` does."""
    file, shift = io.BytesIO(), 0
    with av.open(file, "w", format) as target:
        stream = None
        for start, end in spans:
            with av.open(io.BytesIO(contents)) as source:
                stream = stream or target.add_stream_from_template(source.streams.audio[0])
                for packet in source.demux():
                    if packet.size and start <= max(0, packet.pts * packet.time_base) < end:
                        packet.pts = packet.dts = packet.pts + shift
                        reached, packet.stream = packet.pts + packet.duration, stream
                        target.mux(packet)
            shift = reached + 1000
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
