"""The best recipe on real speech, and on what users really bring to it."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import scipy.stats
import soundfile
import soxr

from torchvq import Gallery
from torchvq.corpora.synthetic import speak
from torchvq.systems.calibration import threshold

RATE = 16_000


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def files(folder, speakers=None):
    return [path for path in sorted(folder.glob("*/*")) if speakers is None or path.parent.name in speakers]


def enrolled(recordings, rate=RATE):
    """From {name: audio}, one speaker at a time."""
    gallery = Gallery()
    for name, audio in recordings.items():
        gallery.enroll(audio, name, rate=rate)
    return gallery


def share_first(gallery, paths, change=None, rate=RATE):
    answers = gallery.identify_all([change(read(path)) for path in paths] if change else paths, rate=rate)
    return np.mean([answer.candidates[0].speaker == path.parent.name for path, answer in zip(paths, answers)])


def to_8k(samples):
    return soxr.resample(samples, RATE, 8000)


def through_a_telephone(samples):
    return scipy.signal.sosfilt(scipy.signal.butter(6, [300, 3400], "band", fs=8000, output="sos"), to_8k(samples))


def with_noise(samples):
    return samples + 0.1 * samples.std() * np.random.default_rng(0).standard_normal(len(samples))


@pytest.fixture(scope="module")
def ocean(data):
    return data / "speechocean"


@pytest.fixture(scope="module")
def everyone(ocean):
    gallery = Gallery()
    gallery.enroll(ocean / "enroll")
    return gallery


def test_errors_on_both_corpora(data, ocean, everyone):
    """Half of the best peer's errors."""
    assert round(750 * (1 - share_first(everyone, files(ocean / "test")))) <= 8
    readers = Gallery()
    readers.enroll(data / "librispeech/enroll")
    assert round(210 * (1 - share_first(readers, files(data / "librispeech/test")))) <= 16


def with_a_click_and_a_bump(samples):
    quiet = samples / np.abs(samples).max() / 100
    quiet[len(quiet) // 2] = 1
    quiet[4000:5600] += np.sin(np.arange(1600) * 2 * np.pi * 60 / RATE) * np.hanning(1600)
    return quiet


@pytest.mark.parametrize(
    ("change", "rate", "least"),
    [
        (to_8k, 8000, 0.92),
        (lambda samples: soxr.resample(to_8k(samples), 8000, 44_100), 44_100, 0.92),
        (through_a_telephone, 8000, 0.8),
        (with_noise, RATE, 0.8),
        (with_a_click_and_a_bump, RATE, 0.95),
        (lambda samples: samples / 2 + 0.3, RATE, 0.97),
        (lambda samples: np.clip(samples / np.abs(samples).max(), -0.5, 0.5), RATE, 0.9),
    ],
    ids=["8 kHz", "upsampled", "telephone", "noise", "click", "offset", "clipped"],
)
def test_changed_recordings_keep_their_speaker(ocean, everyone, change, rate, least):
    assert share_first(everyone, files(ocean / "test")[::6], change, rate) >= least


def test_small_galleries_name_their_speakers_and_few_strangers(ocean, tmp_path):
    names, tests, right, accepted = [path.name for path in sorted((ocean / "enroll").iterdir())], ocean / "test", [], []
    for seed in range(8):
        drawn = random.Random(seed).sample(names, 20)
        gallery, folder = Gallery(), tmp_path / str(seed)
        for name in drawn[:5]:
            shutil.copytree(ocean / "enroll" / name, folder / name)
        gallery.enroll(folder)
        right += [Path(a.source).parent.name == a.speaker for a in gallery.identify_all(files(tests, drawn[:5]))]
        accepted += [answer.speaker is not None for answer in gallery.identify_all(files(tests, drawn[5:]))]
    assert np.mean(right) >= 0.9 and np.mean(accepted) <= 0.1


def test_wideband_and_telephone_speakers_share_a_gallery(ocean):
    names = [path.name for path in sorted((ocean / "enroll").iterdir())][::16]
    gallery = enrolled({name: ocean / "enroll" / name for name in names[::2]})
    for name in names[1::2]:
        gallery.enroll([to_8k(read(path)) for path in files(ocean / "enroll", [name])], name, rate=8000)
    tests = files(ocean / "test", names)
    assert share_first(gallery, tests) >= 0.95 and share_first(gallery, tests, to_8k, 8000) >= 0.95


def test_five_seconds_beside_over_a_minute(data):
    folder = data / "librispeech/test"
    names = [path.name for path in sorted(folder.iterdir())][:4]
    own = {name: files(folder, [name]) for name in names}
    gallery = enrolled(
        {name: own[name][:8] if i % 2 else read(own[name][9])[: 5 * RATE] for i, name in enumerate(names)}
    )
    assert share_first(gallery, [own[name][8] for name in names]) == 1


def test_noise_and_tones_are_unknown():
    gallery = enrolled({f"voice {voice}": speak(0, voice, 0, 12.0) for voice in range(4)})
    time, noise = np.arange(3 * RATE) / RATE, np.random.default_rng(0).standard_normal(3 * RATE)
    tone = np.sin(2 * np.pi * 440 * time)
    beeps, sweep = tone * (time % 0.5 < 0.3) + noise / 300, scipy.signal.chirp(time, 100, 3, 3000)
    for answer in gallery.identify_all([noise, noise.cumsum(), tone, tone + noise / 100, beeps, sweep], rate=RATE):
        assert answer.speaker is None and len(answer.candidates) == 3
    assert gallery.identify(speak(0, 2, 0, 12.0)[: 3 * RATE], rate=RATE).speaker == "voice 2"
    assert gallery.identify(speak(0, 2, 1), rate=RATE).candidates[0].speaker == "voice 2"


def test_two_names_for_one_voice_are_reported(ocean):
    gallery = enrolled({name: ocean / "enroll" / name for name in ("0001", "0006")})
    assert gallery.enroll(ocean / "enroll/9613", "9613").alike == []
    assert gallery.enroll(ocean / "test/0006", "again").alike == [("0006", "again")]


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.5])
def test_the_threshold_is_a_standardised_gumbel_quantile(rate):
    gumbel = scipy.stats.gumbel_r()
    assert threshold(rate) == pytest.approx((gumbel.isf(rate) - gumbel.mean()) / gumbel.std())


def test_long_steady_tones_can_be_enrolled(tmp_path):
    for name, frequency in enumerate([1000, 500]):
        (tmp_path / str(name)).mkdir()
        tone = np.sin(2 * np.pi * frequency * np.arange(120 * RATE) / RATE) / 2
        soundfile.write(tmp_path / str(name) / "tone.wav", tone, RATE)
    gallery = Gallery(recipe="paper", model="voiceprint")
    gallery.enroll(tmp_path)
    assert np.isfinite([c.score for c in gallery.identify(speak(0, 0, 0), rate=RATE).candidates]).all()


def test_more_speech_than_is_kept_gives_the_same_gallery_in_any_order():
    takes, scores = [speak(0, 0, take, 5.0) for take in range(50)], []
    for order in (takes, takes[::-1]):
        scores.append(enrolled({"one": order}).identify(speak(0, 0, 99), rate=RATE).candidates[0].score)
    assert scores[0] == scores[1]
