"""`recipe=classic` on synthetic voices. They are much alike, so most tests ask who is first. No probe was enrolled."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.stats
import soundfile
import soxr
import torch
from torch.testing import assert_close

from channels import CHANNELS, RATE, sampled_at
from galleries import stored_gallery
from sounds import music, rumble, tone
from support import random
from torchvq import Gallery, TorchVQError, UnusableAudio
from torchvq.core.ragged import Ragged, Speech
from torchvq.corpora.synthetic import speak
from torchvq.features.warping import warp_spectra
from torchvq.features.wideband import Spectra, WidebandSettings
from torchvq.kernels import Compute
from torchvq.systems.calibration import threshold
from torchvq.systems.cepstra import Cepstra
from torchvq.systems.conditions import Condition
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.recipe import RECIPES, Recipe

VOICES = range(6)
SPECTRA = Spectra(WidebandSettings())


def takes(voice, first=0):
    return [speak(0, voice, take) for take in range(first, first + 8)]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    for voice in VOICES:
        (folder / str(voice)).mkdir()
        for take, samples in enumerate(takes(voice)):
            soundfile.write(folder / str(voice) / f"{take}.wav", samples, RATE)
    enrolled = Gallery(recipe="classic")
    assert enrolled.enroll(folder).alike == []
    return enrolled


def share_first(gallery, change):
    clips = [(str(voice), change(speak(0, voice, take, 6.0))) for voice in VOICES for take in range(20, 24)]
    return np.mean([gallery.identify(clip, rate=RATE).candidates[0].speaker == name for name, clip in clips])


def with_noise(samples):
    return samples + 0.15 * samples.std() * np.random.default_rng(0).standard_normal(len(samples))


@pytest.mark.parametrize("change", [np.copy, with_noise, *CHANNELS.values()], ids=["clean", "noise", *CHANNELS])
def test_changed_clips_keep_their_speaker(gallery, change):
    assert share_first(gallery, change) >= 0.85


def test_a_clip_with_less_than_any_band_is_unknown(gallery):
    clips = [sampled_at(4000)(speak(0, voice, 20, 6.0)) for voice in VOICES]
    answers = [answer for answer in gallery.identify_all(clips, rate=RATE) if not isinstance(answer, UnusableAudio)]
    assert answers and all(answer.candidates[0].score < threshold(0.3) for answer in answers)


def smaller(voice, takes):
    """Each voice has a vocal tract a tenth shorter than the last, so these differ as people do."""
    return [soxr.resample(speak(0, voice, take, 4.0), RATE * 1.1**voice, RATE) for take in takes]


def test_voices_that_differ_are_named_and_not_paired():
    people = Gallery(recipe="classic")
    for voice in range(4):
        assert people.enroll(smaller(voice, range(6)), str(voice), rate=RATE).alike == []
    names = [[a.speaker for a in people.identify_all(smaller(voice, range(20, 25)), rate=RATE)] for voice in range(4)]
    assert all(set(own) <= {str(voice), None} for voice, own in enumerate(names))
    assert sum(own.count(None) for own in names) <= 5


def test_two_names_for_one_voice_are_reported():
    one = Gallery(recipe="classic")
    one.enroll(takes(2), "first", rate=RATE)
    assert one.enroll(takes(2, first=30), "again", rate=RATE).alike == [("again", "first")]


def test_a_contrast_that_is_out_of_reach_withholds_the_name_and_keeps_the_ranking():
    scores = []
    for spread in (1e-3, 1):
        contrast = replace(RECIPES["classic"].contrast, spread=spread, crowd_spread=spread)
        system = replace(RECIPES["classic"], contrast=contrast).build(Compute.choose("cpu"))
        enrolling, probes = (
            system.extract([torch.from_numpy(speak(0, voice, take, 8.0)) for voice in range(2)]) for take in (0, 1)
        )
        speakers = EnrollmentFeatures(["a", "b"], system.keep(enrolling), torch.arange(2))
        scores.append(system.scorer(train(system, speakers)).score(probes))
    free, bounded = scores
    assert (free.diagonal() > threshold(0.05)).all() and (bounded < threshold(0.05)).all()
    assert_close(free.diff(), bounded.diff())


def test_a_released_gallery_of_very_little_speech_names_few_strangers(tmp_path):
    released = Gallery(stored_gallery("v2-best.safetensors", tmp_path))
    answers = released.identify_all([speak(0, voice, 0, 8.0) for voice in range(3, 43)], rate=RATE)
    assert sum(answer.speaker is not None for answer in answers) <= 4


def test_what_is_not_speech_is_never_named_enrolled_or_counted(gallery):
    sounds = [tone(440), rumble(0), rumble(1, pole=0), music(1)]
    assert all(isinstance(answer, UnusableAudio) for answer in gallery.identify_all(sounds, rate=RATE))
    with pytest.raises(UnusableAudio, match="speech"):
        gallery.verify("0", rumble(0), rate=RATE)
    (speaker,) = (
        Gallery(recipe="classic").enroll([*sounds, np.append(music(1), speak(0, 0, 0))], "a", rate=RATE).speakers
    )
    assert speaker.recordings == 1 and speaker.seconds == pytest.approx(3, abs=0.4)


def test_the_papers_recipe_hears_noise_and_tones_and_names_none():
    paper = Gallery(recipe="paper")
    for voice in range(4):
        paper.enroll(takes(voice), str(voice), rate=RATE)
    for answer in paper.identify_all([tone(440), rumble(0), rumble(1, pole=0)], rate=RATE):
        assert answer.speaker is None and len(answer.candidates) == 3


def test_a_repeated_clip_scores_as_it_does_once(gallery):
    clip = speak(0, 1, 20, 10.0)
    once, repeated = (gallery.identify(np.tile(clip, times), rate=RATE).candidates[0] for times in (1, 6))
    assert once.speaker == repeated.speaker and once.score == pytest.approx(repeated.score, abs=0.5)


def test_more_speech_than_is_kept_gives_the_same_gallery_in_any_order():
    recordings = [speak(0, 0, take, 5.0) for take in range(30)]
    scores = []
    for order in (recordings, recordings[::-1]):
        alone = Gallery(recipe="classic")
        alone.enroll(order, "one", rate=RATE)
        scores.append(alone.identify(speak(0, 0, 99), rate=RATE).candidates[0].score)
    assert scores[0] == scores[1]


def test_long_steady_tones_can_be_enrolled(tmp_path):
    for name, frequency in enumerate([1000, 500]):
        (tmp_path / str(name)).mkdir()
        soundfile.write(tmp_path / str(name) / "tone.wav", tone(frequency, 120) / 2, RATE)
    tones = Gallery(recipe="paper", model="voiceprint")
    tones.enroll(tmp_path)
    assert np.isfinite([c.score for c in tones.identify(speak(0, 0, 0), rate=RATE).candidates]).all()


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.5])
def test_the_threshold_is_a_standardised_gumbel_quantile(rate):
    gumbel = scipy.stats.gumbel_r()
    assert threshold(rate) == pytest.approx((gumbel.isf(rate) - gumbel.mean()) / gumbel.std())


@pytest.mark.parametrize("stride", [1, 2])
def test_cepstra_and_deltas_are_those_of_scipy(stride):
    recordings = [random(seed, length, 48) for seed, length in enumerate((1, 7, 40))]
    found = Cepstra(Condition(300, 3000, 0.5), SPECTRA, 20)(Speech.ungrouped(Ragged.pack(recordings)), stride)
    inside = (SPECTRA.centres >= 300) & (SPECTRA.centres <= 3000)
    for frames, rows in zip(recordings, found.recordings):
        cepstra = scipy.fft.dct(frames[:, inside].double().numpy(), norm="ortho")
        deltas = scipy.signal.savgol_filter(cepstra, 5, 1, deriv=1, axis=0, mode="nearest")
        expected = np.hstack([cepstra[:, 1:9], deltas[:, :8], cepstra[:, 9:11]])[::stride]
        assert_close(rows, torch.from_numpy(expected).float(), rtol=0, atol=1e-4)


def test_a_warp_moves_formants_and_leaves_what_is_steady():
    def formant(hertz):
        return torch.exp(-((SPECTRA.centres / hertz).log() / 0.15).square())

    microphone = random(0, 48)
    frames = Ragged.pack([microphone + torch.stack([formant(2400), -formant(2400)])])
    warped = warp_spectra(frames, SPECTRA.centres, torch.arange(48), 1.2)
    assert_close(warped.rows, microphone + torch.stack([formant(2000), -formant(2000)]), rtol=0, atol=0.02)


def test_bands_and_calibration_are_stored_and_a_released_recipe_gets_the_defaults():
    classic = RECIPES["classic"]
    changed = replace(
        classic,
        conditions=replace(classic.conditions, narrow=Condition(100, 3000, 0.5)),
        contrast=replace(classic.contrast, warp=1.1),
    )
    assert Recipe.from_dict(changed.to_dict()) == changed
    released = {key: classic.to_dict()[key] for key in ("name", "feature", "model", "kept_seconds")}
    assert Recipe.from_dict(released) == classic
    assert changed.resolved().ubm == "none"
    with pytest.raises(TorchVQError, match=r"conditions\.narrow.*use ubm=none"):
        replace(changed, ubm="librispeech").resolved()
