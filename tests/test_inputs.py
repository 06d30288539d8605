"""Uploads and live streams give the same audio as a file."""

import io
import itertools
import os
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from encoders import FORMATS, LOSSLESS, RATE, speech, wav_stating, with_ffmpeg, with_soundfile
from torchvq import Gallery, TorchVQError
from torchvq.audio import AudioFile, Samples, load
from torchvq.core import limits
from torchvq.gallery import inputs

SPEECH = speech()
WAV = LOSSLESS["wav-PCM_16"](SPEECH)
DIGEST = load(Samples(SPEECH, RATE), RATE).digest


class Pipe:
    """Cannot seek, and gives little at a time."""

    def __init__(self, contents, most=700):
        self.file, self.most = io.BytesIO(contents), most

    def read(self, size):
        return self.file.read(min(size, self.most))


def just_written(contents):
    file = io.BytesIO()
    file.write(contents)
    return file


@pytest.mark.parametrize("name", FORMATS)
def test_the_bytes_of_any_format_are_the_file(tmp_path, name):
    (tmp_path / "sound").write_bytes(contents := FORMATS[name](SPEECH))
    assert load(inputs.one_source(contents, None), RATE).digest == load(AudioFile(tmp_path / "sound"), RATE).digest


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(WAV),
        lambda: memoryview(WAV),
        lambda: Pipe(WAV),
        lambda: just_written(WAV),
        lambda: "-",
        lambda: {"array": SPEECH / 32768, "sampling_rate": RATE, "path": None},
        lambda: {"array": (SPEECH / 32768).tolist(), "sampling_rate": RATE},
        lambda: {"bytes": WAV, "path": "gone.wav"},
    ],
)
@pytest.mark.parametrize("wrap", [lambda audio: audio, lambda audio: [audio]])
def test_every_kind_of_upload_is_one_recording(monkeypatch, make, wrap):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(WAV)))
    (source,) = inputs.all_sources(wrap(make()), None)
    assert load(source, RATE).digest == load(source, RATE).digest == DIGEST


def test_a_file_object_keeps_its_name_and_may_be_closed_at_once(tmp_path):
    (tmp_path / "call 1.wav").write_bytes(WAV)
    with open(tmp_path / "call 1.wav", "rb") as file:
        source = inputs.one_source(file, None)
    assert (str(source), source.stem, load(source, RATE).digest) == (file.name, "call 1", DIGEST)


def test_a_gallery_takes_uploads():
    gallery = Gallery(recipe="paper", codebook=16)
    for voice, name in enumerate(["al", "bo"]):
        gallery.enroll({"array": speech(6, voice), "sampling_rate": RATE}, name)
    probe = speech(3, 1, take=1)
    assert gallery.identify(LOSSLESS["FLAC"](probe)).candidates == gallery.identify(probe, rate=RATE).candidates


def test_what_cannot_be_an_upload_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 1000)
    for audio, message in [
        ("-", "nothing is piped"),
        (io.StringIO("RIFF"), "'rb'"),
        (b"", "the bytes: the file is empty"),
        ({"audio": {}, "text": ""}, "not audio, text: give the audio column"),
        ({"array": SPEECH}, "needs its sample rate"),
        (Pipe(WAV), "over the limit"),
    ]:
        with pytest.raises(TorchVQError, match=message):
            load(inputs.one_source(audio, None), RATE)


def listened(audio, **options):
    return np.concatenate([np.zeros(0), *inputs.live_blocks(audio, 8000, **options)])


def likeness(samples):
    expected = soxr.resample(SPEECH * 1.0, RATE, 8000)
    return np.abs(np.correlate(samples, expected[2000:6000])).max() / np.linalg.norm(expected[2000:6000]) ** 2 * 32768


def pieces(sequence, sizes):
    edges = itertools.accumulate(itertools.cycle(sizes), initial=0)
    for start, end in itertools.pairwise(edges):
        if start >= len(sequence):
            return
        yield sequence[start:end]


@given(st.lists(st.integers(0, 9000), min_size=1, max_size=5).filter(lambda sizes: sum(sizes) > 200))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_live_samples_do_not_depend_on_the_chunks(sizes):
    expected = listened([SPEECH], rate=RATE)
    assert len(expected) == len(SPEECH) // 2
    np.testing.assert_array_equal(listened(pieces(SPEECH, sizes), rate=RATE), expected)
    np.testing.assert_array_equal(listened(pieces(SPEECH.tobytes(), sizes), rate=RATE), expected)
    np.testing.assert_array_equal(listened(pieces(WAV, sizes)), expected)
    live = inputs.LiveInput(RATE, 8000)
    stereo = torch.from_numpy(np.stack([SPEECH, SPEECH]))
    pushed = [live.push(stereo[:, at.start : at.stop]) for at in pieces(range(len(SPEECH)), [100, *sizes])]
    np.testing.assert_array_equal(np.concatenate([*pushed, live.finish()]), expected)


STREAMS = {
    "wav": lambda samples: wav_stating(0xFFFFFFFF, samples),
    "wav of no size": lambda samples: wav_stating(0, np.stack([samples, samples], 1)),
    "float": lambda samples: with_soundfile("WAV", "FLOAT", samples),
    "24 bits": lambda samples: with_soundfile("WAV", "PCM_24", samples),
    "mu-law": lambda samples: with_soundfile("WAV", "ULAW", samples),
    "au": lambda samples: with_soundfile("AU", None, samples),
    "flac": lambda samples: with_ffmpeg("flac", "flac", samples),
    "mp3": lambda samples: with_ffmpeg("mp3", "libmp3lame", samples),
    "opus": lambda samples: with_ffmpeg("ogg", "libopus", samples, 48_000),
    "aac": lambda samples: with_ffmpeg("adts", "aac", samples),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_with_a_header_is_heard_promptly(name):
    contents = STREAMS[name](np.tile(SPEECH, 5))
    pipe, delays, blocks = Pipe(contents, 200), [], []
    for block in inputs.live_blocks(pipe, 8000):
        delays.append(10 * pipe.file.tell() / len(contents) - sum(map(len, blocks)) / 8000)
        blocks.append(block)
    samples = np.concatenate(blocks)
    assert len(samples) / 8000 == pytest.approx(10, abs=0.2) and likeness(samples[:16_000]) == pytest.approx(1, abs=0.2)
    assert max(delays) < (0.3 if name in ("wav", "wav of no size", "float") else 1.5), max(delays)


def test_a_named_pipe_is_heard_while_it_is_open(tmp_path):
    os.mkfifo(path := tmp_path / "microphone")
    heard = threading.Event()

    def record():
        with open(path, "wb", buffering=0) as pipe:
            pipe.write(SPEECH[:RATE].tobytes())
            pipe.write(SPEECH[RATE:].tobytes() * heard.wait(30))

    threading.Thread(target=record).start()
    blocks = [heard.set() or block for block in inputs.live_blocks(path, RATE, rate=RATE)]
    assert sum(map(len, blocks)) == len(SPEECH)


def test_a_file_is_raw_only_if_it_has_no_header(tmp_path):
    for name, contents in {"a.raw": SPEECH.tobytes(), "a.wav": WAV, "b.raw": LOSSLESS["alac"](SPEECH)}.items():
        (tmp_path / name).write_bytes(contents)
        np.testing.assert_array_equal(listened(tmp_path / name, rate=RATE), listened(WAV))


def test_live_silence_is_no_error_and_an_offset_goes():
    assert not len(listened(Pipe(b""))) and not len(listened(iter([]), rate=RATE))
    assert not listened([np.full(RATE, 0.25)], rate=RATE).any()
    np.testing.assert_allclose(listened([SPEECH / 32768 + 0.3], rate=RATE), listened(WAV), atol=1e-5)


def test_a_stream_that_cannot_be_heard_is_named():
    for audio, options, message in [
        (Pipe(SPEECH.tobytes()), {}, "for raw samples, give their rate"),
        ([SPEECH], {}, "needs its sample rate"),
        ([np.full(RATE, np.nan)], {"rate": RATE}, "NaN"),
        ([SPEECH], {"rate": RATE, "channel": 2}, "no channel 2"),
        ([SPEECH, np.ones((9, 2))], {"rate": RATE}, "changes its rate or channels"),
        (["a.wav"], {"rate": RATE}, "a chunk must be"),
    ]:
        with pytest.raises(TorchVQError, match=message):
            listened(audio, **options)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_what_stops_a_stream_reaches_the_caller(capfd, error):
    def chunks():
        yield STREAMS["mp3"](SPEECH)
        raise error("stopped")

    with pytest.raises(error, match="stopped"):
        listened(chunks())
    assert capfd.readouterr() == ("", "")


def test_a_long_stream_takes_flat_memory():
    chunks = itertools.repeat(SPEECH.tobytes(), 150)
    tracemalloc.start()
    samples = sum(map(len, inputs.live_blocks(chunks, 8000, rate=RATE)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 300 * 8000 and peak < 2e6
