"""Audio as people have it gives the same speech as a clean file, or a cause."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soxr

from encoders import FORMATS, LOSSLESS, LOSSY, RATE, speech, wav_stating, with_ffmpeg, with_soundfile
from torchvq.audio import AudioFile, Samples, ffmpeg, load, stream
from torchvq.audio.blocks import block_length
from torchvq.core.errors import UnusableAudio

SPEECH = speech()
CLEAN = load(Samples(SPEECH, RATE), 8000)


@pytest.fixture
def saved(tmp_path, capfd):
    """Writes bytes under a name that says nothing true about them. Decoding must print nothing."""

    def save(contents, name="sound.mp3", **part):
        (tmp_path / name).write_bytes(contents)
        return AudioFile(tmp_path / name, **part)

    yield save
    assert capfd.readouterr() == ("", "")


def likeness(samples, reference=CLEAN.samples):
    """The correlation at the best lag, as codecs delay the sound."""
    peak = np.abs(scipy.signal.correlate(samples, reference)).max()
    return peak / np.linalg.norm(samples) / np.linalg.norm(reference)


def cause_of(source, channel=None):
    with pytest.raises(UnusableAudio) as raised:
        load(source, 8000, channel)
    assert str(source).startswith(raised.value.source)
    return raised.value.cause


def assert_clean(source, channel=None):
    sound = load(source, 8000, channel)
    np.testing.assert_array_equal(sound.samples, CLEAN.samples)
    assert sound.digest == CLEAN.digest


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_copies_are_one_recording(saved, name):
    assert_clean(saved(LOSSLESS[name](SPEECH)))


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_copies_are_the_same_speech(saved, name):
    assert likeness(load(saved(LOSSY[name](SPEECH), "sound.wav"), 8000).samples) > 0.9


@pytest.mark.parametrize("rate", [8000, 11_127, 44_100, 384_000])
def test_any_rate(saved, rate):
    sound = load(saved(with_soundfile("WAV", "FLOAT", soxr.resample(SPEECH * 1.0, RATE, rate), rate)), 8000)
    assert sound.source_rate == rate and likeness(sound.samples) > 0.999


def test_every_shared_format_is_the_same_speech(data):
    reference = load(AudioFile(data / "formats/wideband/pcm16.wav"), 8000).samples
    for folder, least in [("wideband", 0.85), ("telephone", 0.5)]:
        found = {
            p.name: likeness(load(AudioFile(p), 8000).samples, reference) for p in data.glob(f"formats/{folder}/*")
        }
        assert min(found.values()) > least, found


@pytest.mark.parametrize("size", [0, 4096, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("channels", [1, 2])
def test_an_unfinished_header_is_read_to_the_end(saved, size, channels):
    assert_clean(saved(wav_stating(size, np.stack([SPEECH] * channels, 1))))


@pytest.mark.parametrize("tag", [b"LIST\xe8\3\0\0", b"\0id3 \xe8\3\0\0", b"ID3\4\0\0\0\0"])
def test_tags_after_the_samples_are_not_sound(saved, tag):
    assert_clean(saved(LOSSLESS["wav-PCM_16"](SPEECH) + tag + b"x" * 1000))


@pytest.mark.parametrize(("name", "second_rate"), [("aac", 32_000), ("vorbis", RATE), ("opus", RATE)])
def test_recordings_joined_end_to_end_are_read_whole(saved, name, second_rate):
    samples = load(saved(LOSSY[name](SPEECH) + LOSSY[name](SPEECH, rate=second_rate)), 8000).samples
    assert min(map(likeness, np.array_split(samples, 2))) > 0.85


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"vorbis", "opus", "aac"}))  # Those state no length.
def test_a_truncated_file_is_refused(saved, name):
    contents = FORMATS[name](SPEECH)
    cause = cause_of(saved(contents[: len(contents) * 6 // 10]))
    assert "cut short" in cause or (name in ("alac", "video") and "damaged" in cause)


def test_what_is_past_the_limits_is_refused_at_once(saved):
    flac = bytearray(LOSSLESS["FLAC"](SPEECH))
    flac[22:26] = b"\xff" * 4  # The number of samples.
    tracemalloc.start()
    assert "24 hours" in cause_of(saved(flac))
    assert "cut short" in cause_of(saved(wav_stating(1_500_000_000, SPEECH)))
    assert "1 Hz" in cause_of(saved(with_soundfile("WAV", None, SPEECH, 1)))
    assert "2,000,000 Hz" in cause_of(saved(with_soundfile("WAV", None, SPEECH, 2_000_000)))
    assert "100 channels" in cause_of(saved(with_soundfile("WAV", None, SPEECH.reshape(-1, 100))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_what_is_not_sound_is_named(saved, tmp_path):
    assert "no sound track" in cause_of(saved(with_ffmpeg("mp4", None, None, video_seconds=1)))
    assert "not audio" in cause_of(saved(b"not audio\n" * 50))
    assert "no samples" in cause_of(saved(with_soundfile("WAV", None, SPEECH[:0])))
    assert "sph2pipe" in cause_of(saved(LOSSLESS["shorten"](SPEECH).replace(b"26 pcm", b"27 ulaw")))
    os.mkfifo(tmp_path / "pipe.wav")
    assert "not a regular file" in cause_of(AudioFile(tmp_path / "pipe.wav"))
    assert "No such file" in cause_of(AudioFile(tmp_path / "absent.wav"))


@pytest.mark.parametrize("suffix", ["wav", "m3u8", "ffconcat"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{folder}/other.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(saved, tmp_path, monkeypatch, playlist, suffix):
    monkeypatch.chdir(tmp_path)
    saved(LOSSY["aac"](SPEECH), "other.aac")
    assert "not audio" in cause_of(saved(playlist.format(folder=tmp_path).encode(), f"list.{suffix}"))


@pytest.mark.parametrize(
    "values",
    [
        SPEECH.astype(np.int32) << 16,
        (SPEECH.astype(np.int32) + 32768).astype(np.uint16),
        SPEECH.astype(">i2"),
        SPEECH[None] / 32768,
        np.stack([SPEECH, SPEECH]),
        np.stack([SPEECH, -SPEECH], 1),
    ],
)
def test_arrays_of_any_type_and_axis_order(values):
    assert_clean(Samples(values, RATE))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((2, 0)), "no samples"),
        (np.zeros(0), "no samples"),
        (np.full(RATE, 0.3), "silence"),
        (np.full(9, 0.3), "silence"),
        (np.array([0, 1e300]), "infinite"),
        (np.array([0, np.nan]), "NaN"),
        (np.ones((2, 2, 9)), "shape"),
        (SPEECH * 1j, "complex"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_unusable_array_is_named(values, cause):
    assert cause in cause_of(Samples(values, RATE))


@pytest.mark.parametrize(
    "values",
    [SPEECH * 1e-15, SPEECH + 1e6, np.stack([SPEECH * 0, SPEECH]), np.stack([SPEECH + 9e3, 5e3 - 0.9 * SPEECH])],
)
def test_level_offset_and_channel_faults_change_nothing(values):
    assert likeness(load(Samples(values, RATE), 8000).samples) > 0.9999


def test_clipped_peaks_are_not_taken_for_silence():
    clipped = np.clip(SPEECH / 1000, -1, 1)
    np.testing.assert_allclose(next(stream(Samples(clipped, RATE), RATE)), clipped - clipped.mean(), atol=1e-6)


@pytest.mark.parametrize(("silence_level", "speech_level"), [(0, 0), (0, 0.4), (0.4, 0.4)])
def test_digital_silence_stays_silent_beside_an_offset(silence_level, speech_level):
    silence = np.full(40 * RATE, silence_level)
    samples = load(Samples(np.concatenate([silence, SPEECH / 1e6 + speech_level, silence]), RATE), RATE).samples
    before, during, after = np.split(samples, [len(silence), -len(silence)])
    assert not before.any() and not after.any() and likeness(during, SPEECH - SPEECH.mean()) > 0.9999


def test_opposite_phase_keeps_one_polarity_from_block_to_block():
    long = np.resize(SPEECH / 32768, 3 * block_length(2))
    balance = np.repeat([0.1, -0.1, 0.1], block_length(2))  # The louder channel changes with each block.
    mixed = load(Samples(np.stack([long * (1 + balance), -long * (1 - balance)]), RATE), RATE).samples
    assert np.corrcoef(mixed, long)[0, 1] > 0.9999


def test_a_channel_is_chosen(saved):
    call = saved(with_soundfile("WAV", None, np.stack([speech(voice=1), SPEECH, SPEECH * 0], 1)))
    assert_clean(call, 2)
    assert likeness(load(call, 8000, 1).samples) < 0.5
    assert "silence" in cause_of(call, 3) and "from 1 to 3" in cause_of(call, 4)


@pytest.mark.parametrize("size", [7200 * 8000, 0])  # One for each decoder.
def test_an_hour_is_streamed_in_constant_memory(saved, size):
    source = saved(wav_stating(size, SPEECH).replace(RATE.to_bytes(4, "little"), (8000).to_bytes(4, "little"), 1))
    os.truncate(source.path, 44 + 7200 * 8000)
    tracemalloc.start()
    samples, peak = sum(map(len, stream(source, 4000))), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 3600 * 4000 and peak < 20e6


@pytest.mark.parametrize("name", ["FLAC", "vorbis", "mp3", "webm", "shorten", "wav-GSM610"])
def test_segments_are_exact_and_a_recording_is_decoded_once(saved, monkeypatch, name):
    whole = saved(FORMATS[name](SPEECH))
    ((samples, rate),) = whole.blocks()
    passes, read_blocks = [], ffmpeg.read_blocks
    monkeypatch.setattr(ffmpeg, "read_blocks", lambda *a, **k: passes.append(a) or read_blocks(*a, **k))
    parts = [AudioFile(whole.path, start, end) for start, end in [(1.5, None), (0, 0.5), (0.5, 1.25), (1.75, 99)]]
    for part in parts:
        expected = samples[round(part.start * rate) : part.end and round(part.end * rate)]
        np.testing.assert_array_equal(next(part.blocks())[0], expected)
    assert len({part.fingerprint() for part in parts}) == 4 and len(passes) <= 1
    assert "starts after" in cause_of(AudioFile(whole.path, 5, 6))


def test_a_segment_follows_its_file(saved):
    part = saved(LOSSY["mp3"](SPEECH), start=1)
    before = part.fingerprint(), load(part, 8000).digest
    Path(part.path).write_bytes(LOSSY["mp3"](speech(2.5, voice=1)))
    assert part.fingerprint() != before[0] and load(part, 8000).digest != before[1]
