"""Degradations do to audio what their settings say."""

import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from support import random
from torchvq import TorchVQError
from torchvq.corpora.synthetic import speak
from torchvq.evaluation.degradation import RATE, Degraded, DegradeSettings
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES

PAPER = RECIPES["paper"].build(Compute.choose("cpu"))
VOICE = torch.from_numpy(speak(0, 0, 0, 2.0))


def degrade(waveforms, **settings):
    return Degraded(PAPER, DegradeSettings(**settings)).degrade(waveforms)


def decibels(signal, other):
    return float(10 * torch.log10(signal.double().square().sum() / other.double().square().sum()))


@pytest.mark.parametrize("snr", [-5, 0, 12.5, 40])
def test_noise_has_the_snr_in_every_recording_of_a_batch(snr):
    clean = [VOICE, 0.01 * VOICE[:20_000]]
    for before, after in zip(clean, degrade(clean, name="noise", snr=snr)):
        assert decibels(before, after - before) == pytest.approx(snr, abs=0.01)


def test_noise_comes_from_the_folder_looped_and_without_its_digital_silence(tmp_path):
    hum = np.sin(2 * np.pi * 1000 * np.arange(4410) / 44_100 + 0.3)
    soundfile.write(tmp_path / "hum.wav", np.concatenate([np.zeros(441_000), hum / 2]), 44_100)
    (noisy,) = degrade([VOICE], name="noise", snr=3, folder=str(tmp_path))
    frequencies, power = scipy.signal.welch((noisy - VOICE).numpy(), RATE)
    assert frequencies[power.argmax()] == 1000 and decibels(VOICE, noisy - VOICE) == pytest.approx(3, abs=0.01)


def test_a_folder_without_usable_noise_is_refused(tmp_path):
    with pytest.raises(TorchVQError, match="holds no audio"):
        degrade([VOICE], name="noise", folder=str(tmp_path))
    (tmp_path / "broken.wav").write_text("no audio")
    with pytest.raises(TorchVQError, match=r"degrade\.folder: .*broken\.wav"):
        degrade([VOICE], name="noise", folder=str(tmp_path))


@pytest.mark.parametrize("rt60", [0.2, 1.0])
def test_a_room_has_its_reverberation_time_by_schroeders_integral(rt60):
    (response,) = degrade([torch.eye(1, 2 * RATE)[0]], name="room", rt60=rt60)
    remaining = 10 * np.log10(np.cumsum(response.double().numpy()[:0:-1] ** 2)[::-1] + 1e-30)
    five, thirty_five = (np.argmax(remaining < remaining[0] - fall) for fall in (5, 35))
    assert 2 * (thirty_five - five) / RATE == pytest.approx(rt60, rel=0.1)


@pytest.mark.parametrize(("low", "high"), [(300, 3400), (0, 2000), (1000, 20_000)])
def test_a_band_equals_scipys_filter(low, high):
    edges = [edge for edge in (low, high) if 0 < edge < RATE / 2]
    taps = scipy.signal.firwin(801, edges, window=("kaiser", 8), pass_zero=not low, scale=False, fs=RATE)
    noise = random(0, RATE)
    (found,) = degrade([noise], name="band", low=low, high=high)
    np.testing.assert_allclose(found, np.convolve(noise, taps, "same"), atol=1e-4)


@given(st.lists(st.integers(0, 6000), min_size=1, max_size=4), st.sampled_from(["noise", "room", "band"]))
def test_a_batch_equals_its_items_alone(lengths, name):
    waveforms = [random(seed, length) for seed, length in enumerate(lengths)]
    for waveform, together in zip(waveforms, degrade(waveforms, name=name), strict=True):
        assert_close(together, degrade([waveform], name=name)[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["noise", "room"])
def test_the_seed_changes_the_draws_and_the_cache_key(name):
    first, second = (Degraded(PAPER, DegradeSettings(name, seed=seed)) for seed in (0, 1))
    assert (first.degrade([VOICE])[0] - second.degrade([VOICE])[0]).abs().max() > 0.01
    assert len({repr(system.extraction_settings) for system in (PAPER, first, second)}) == 3
