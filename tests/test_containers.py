"""Files that were split, joined or tagged are read whole, at a player's times, from the track and side that talk."""

import hashlib
import io

import numpy as np
import pytest
import scipy.signal
import soundfile

from encoders import LOSSLESS, LOSSY, RATE, copied, speech, with_ffmpeg, with_soundfile, with_tracks
from torchvq.audio import AudioFile, Samples, Upload, load
from torchvq.core.errors import DigitalSilence, UnusableAudio

FIRST, SECOND = speech(3), speech(3, voice=1)


def heard(contents, name="sound", **options):
    return load(Upload(io.BytesIO(contents), name, **options), RATE).samples


def found(samples, wanted):
    """Where `wanted` starts in seconds, and how well it correlates there."""
    wanted = wanted - wanted.mean()
    at = scipy.signal.correlate(np.pad(samples, (0, len(wanted))), wanted, "valid").argmax()
    there = np.pad(samples, (0, len(wanted)))[at : at + len(wanted)]
    return at / RATE, np.corrcoef(there, wanted)[0, 1]


def assert_at(samples, wanted, seconds):
    start, likeness = found(samples, wanted)
    assert start == pytest.approx(seconds, abs=0.1) and likeness > 0.8


@pytest.mark.parametrize(("format", "codec", "rate"), [("flac", "flac", RATE), ("ogg", "libopus", 48_000)])
@pytest.mark.parametrize("spans", [[(0, 2)], [(2, 4)], [(4, 9)], [(0, 9), (0, 9)]])
def test_pieces_that_were_copied_undecoded_are_read_whole(tmp_path, format, codec, rate, spans):
    samples = np.concatenate([FIRST, SECOND])
    contents = copied(format, with_ffmpeg(format, codec, samples, rate), *spans)
    sound = heard(contents)
    assert len(sound) / RATE == pytest.approx(sum(min(end, 6) - start for start, end in spans), abs=0.3)
    start = spans[0][0] * RATE
    assert found(sound, samples[start + RATE // 2 : start + RATE])[1] > 0.8

    (tmp_path / "piece").write_bytes(contents)
    ((whole, rate), *_), ((part, _),) = (AudioFile(tmp_path / "piece", *span).blocks() for span in [(), (0.5, 1)])
    np.testing.assert_array_equal(part, whole[rate // 2 : rate])


@pytest.mark.parametrize("name", ["FLAC", "opus"])
def test_a_file_twice_end_to_end_is_twice_as_long(name):
    assert len(heard((LOSSLESS | LOSSY)[name](FIRST) * 2)) / RATE == pytest.approx(6, abs=0.3)


def ogg_checksum(page):
    remainder = 0
    for byte in page:
        remainder ^= byte << 24
        for _ in range(8):
            remainder = remainder << 1 ^ (0x104C11DB7 if remainder >> 31 else 0)
    return remainder.to_bytes(4, "little")


@pytest.mark.parametrize("ends", [(), (3,), (3, -1)])
def test_ogg_with_any_number_of_end_flags_is_read_whole(ends):
    contents = with_ffmpeg("ogg", "libopus", np.concatenate([FIRST, SECOND]), 48_000)
    pages = [bytearray(b"OggS" + page) for page in contents.split(b"OggS")[1:]]
    for number, page in enumerate(pages):
        page[5] = page[5] & ~4 | 4 * (number in ends or number - len(pages) in ends)
        page[22:26] = bytes(4)
        page[22:26] = ogg_checksum(page)
    assert_at(heard(b"".join(pages)), SECOND, 3)


TAG = b"ID3\3\0\0\0\0\2\1" + bytes(257)


@pytest.mark.parametrize("tag", [TAG, TAG * 2, TAG + bytes(99)], ids=len)
def test_a_wav_behind_a_tag_is_the_same_recording_and_is_checked_alike(tag):
    wav = LOSSLESS["wav-PCM_16"](FIRST)
    tagged = tag + wav
    np.testing.assert_array_equal(heard(tagged), heard(wav))
    with pytest.raises(UnusableAudio, match="cut short"):
        heard(tagged[:-9000])


def test_amr_silence_frames_keep_their_time():
    frames = np.random.default_rng(0).bytes(31 * 50)
    talk = b"".join(b"\x3c" + frames[at : at + 31] for at in range(0, len(frames), 31))
    pause = (b"\x44" + bytes(5) + b"\x7c" * 7) * 50
    sound = heard(b"#!AMR\n" + talk + pause + talk)
    assert len(sound) / RATE == pytest.approx(1 + 8 + 1, abs=0.1) and not sound[2 * RATE : 8 * RATE].any()


@pytest.mark.parametrize(
    ("name", "format", "codec", "rate"),
    [
        ("a.ulaw", "mulaw", "pcm_mulaw", 8000),
        ("a.ALAW", "alaw", "pcm_alaw", 8000),
        ("a.sln", "s16le", "pcm_s16le", 8000),
        ("a.sln16", "s16le", "pcm_s16le", RATE),
        ("a.g722", "g722", "g722", RATE),
        ("misnamed.ulaw", "wav", "pcm_s16le", RATE),
    ],
)
def test_headerless_telephone_files_are_read_by_their_names(name, format, codec, rate):
    assert_at(heard(with_ffmpeg(format, codec, FIRST, rate), name), FIRST, 0)


def test_samples_of_an_unstated_kind_are_called_headerless():
    with pytest.raises(UnusableAudio, match="headerless"):
        heard(FIRST.tobytes(), "a.pcm")


@pytest.mark.parametrize(("format", "codec"), [("matroska", "pcm_s16le"), ("mp4", "aac"), ("mpegts", "aac")])
def test_a_late_start_and_a_dropout_keep_the_players_times(tmp_path, format, codec):
    (path := tmp_path / "video").write_bytes(with_tracks(format, codec, [[(2, FIRST), (7, SECOND)]], video_seconds=10))
    sound = load(AudioFile(path), RATE).samples
    assert_at(sound, FIRST, 2)
    assert_at(sound, SECOND, 7)
    assert_at(load(AudioFile(path, 7, 10), RATE).samples, SECOND[: 2 * RATE], 0)


def call(left, right, noise=3.0):
    hiss = np.random.default_rng(0).normal(0, noise, (len(left), 2))
    return (np.stack([left, right], 1) + hiss).astype(np.int16)


def test_a_digest_is_of_the_plain_mix_of_what_was_decoded():
    """Galleries hold digests, so neither gaps nor the balance of a call may count."""

    def digest(samples):
        hashed = hashlib.sha256((samples / 32768).astype(np.float32)[::5].tobytes())
        return int.from_bytes(hashed.digest()[:8], signed=True)

    video = with_tracks("matroska", "pcm_s16le", [[(2, FIRST), (7, SECOND)]], video_seconds=10)
    assert load(Upload(io.BytesIO(video), "video"), 8000).digest == digest(np.concatenate([FIRST, SECOND]))
    sides = call(np.concatenate([FIRST, 0 * SECOND]), np.concatenate([0 * FIRST, SECOND / 30]))
    assert load(Samples(sides, RATE), 8000).digest == digest(sides.mean(1))


def test_several_tracks_are_noted_and_one_can_be_chosen(caplog):
    contents = with_tracks("matroska", "pcm_s16le", [[(0, FIRST)], [(0, SECOND)]])
    assert_at(heard(contents, track=2), SECOND, 0)
    assert not caplog.text
    assert_at(heard(contents), FIRST, 0)
    assert "has 2 sound tracks" in caplog.text
    with pytest.raises(UnusableAudio, match="no sound track 3; choose one from 1 to 2"):
        heard(contents, track=3)
    with pytest.raises(UnusableAudio, match="no sound track 2"):
        heard(LOSSLESS["FLAC"](FIRST), track=2)


def test_a_silent_first_track_is_not_blamed_on_the_microphone():
    with pytest.raises(UnusableAudio, match=r"track is silent.*--track") as raised:
        heard(with_tracks("matroska", "pcm_s16le", [[(0, 0 * FIRST)], [(0, SECOND)]]))
    assert not isinstance(raised.value, DigitalSilence)
    with pytest.raises(DigitalSilence):
        heard(with_tracks("matroska", "pcm_s16le", [[(0, 0 * FIRST)]]))


@pytest.mark.parametrize("quiet_first", [False, True])
@pytest.mark.parametrize(("pause_seconds", "crosstalk"), [(0, 0), (40, 0), (1, 1 / 300)])
def test_the_quiet_side_of_a_call_is_as_loud_as_the_other(quiet_first, pause_seconds, crosstalk):
    pause = np.zeros(pause_seconds * RATE)
    gains = (1 / 30, 1) if quiet_first else (1, 1 / 30)
    left = np.concatenate([FIRST * gains[0], pause, 0 * SECOND])
    right = np.concatenate([0 * FIRST, pause, SECOND * gains[1]])
    sound = load(Samples(call(left + crosstalk * right, right + crosstalk * left), RATE), RATE).samples
    assert 0.5 < sound[: len(FIRST)].std() / sound[-len(SECOND) :].std() < 2


@pytest.mark.parametrize("other", ["hiss", "hum", "copy", "echo"])
def test_a_channel_that_nobody_talks_on_is_not_raised(other):
    talk = np.concatenate([FIRST, 0 * FIRST, SECOND])
    hum = 50 * np.sin(np.arange(len(talk)) / 50)
    right = {"hiss": 0 * talk, "hum": hum, "copy": talk / 30, "echo": np.roll(talk, RATE * 3 // 4) / 30}[other]
    channels = call(talk, right)
    plain, sound = channels.mean(1), heard(with_soundfile("WAV", None, channels))
    assert np.corrcoef(plain, sound)[0, 1] > 0.9995


def test_the_shared_faults(data):
    clean = soundfile.read(data / "faults/tables/two-people.flac")[0]
    first, second = clean[RATE : 4 * RATE], clean[11 * RATE : 14 * RATE]
    late = load(AudioFile(data / "faults/times/late-audio.mp4"), RATE).samples
    assert_at(late, first, 6)
    assert found(load(AudioFile(data / "faults/times/two-tracks.mkv", track=2), RATE).samples, second)[1] > 0.8
    sides = load(AudioFile(data / "faults/times/quiet-side.flac"), RATE).samples
    assert 0.5 < sides[: 9 * RATE].std() / sides[10 * RATE :].std() < 2
    for path in data.glob("faults/audio/*"):
        assert len(load(AudioFile(path), RATE).samples) > 4 * RATE
