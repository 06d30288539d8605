"""Fast search must give what scoring every speaker in full gives."""

import sys
from dataclasses import replace
from functools import partial

import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import torchvq
from support import random
from torchvq.core.ragged import Ragged
from torchvq.corpora.synthetic import speak
from torchvq.features.extraction import Extracted
from torchvq.kernels import Compute, Kernels
from torchvq.kernels import search as screening
from torchvq.kernels.cpu import backend as cpu
from torchvq.kernels.precision import Origin
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.recipe import RECIPES

CPU = Compute.choose("cpu")


@pytest.fixture(scope="module", autouse=True)
def always_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screening, "SPEAKERS_PER_WINNER", 2)
        patch.setattr(cpu, "LEAST_SEARCH", 0)
        patch.setattr(cpu, "SEARCH_PAIRS", 200)
        patch.setattr(cpu, "SMALLEST_TASK", 1 << 15)
        yield


def crowd(count, lengths, apart, seed):
    """Trial u is of speaker u."""
    voices = apart * random(seed, count, 1, 12)
    codebooks = random(1, 1, 20, 12) + voices + 0.1 * apart * random(2, count, 20, 12)
    return [random(u, n, 12) + voices[u] for u, n in enumerate(lengths)], codebooks


def screened(trials, codebooks, full, top, gains):
    """The GPU's rule, on the reference's distances and the `full` distortions."""
    distances = partial(Kernels().distances, offsets=None, codebooks=codebooks, origin=Origin.of(codebooks))
    return screening.screen(Ragged.pack(trials), top, gains, distances, lambda u, s: full[u, s])


@given(
    st.lists(st.integers(1, 400), max_size=5), st.integers(1, 6), st.sampled_from([0.02, 0.3, 1]), st.integers(0, 99)
)
def test_the_best_speakers_are_those_of_all_distortions(lengths, top, apart, seed):
    frames, codebooks = crowd(90, [500, *lengths], apart, seed)
    expected = torchvq.distortion(frames, codebooks).topk(top, largest=False)
    distortions, speakers = torchvq.best_speakers(frames, codebooks, top)
    assert torch.equal(speakers, expected.indices)
    assert_close(distortions, expected.values, rtol=1e-5, atol=0)


@given(st.lists(st.integers(1, 400), min_size=1, max_size=5), st.integers(1, 6), st.sampled_from([0.02, 0.3, 1]))
def test_screening_keeps_the_best_after_gains(lengths, top, apart):
    trials, codebooks = crowd(90, lengths, apart, 0)
    full, gains = torchvq.distortion(trials, codebooks), (0.05 * apart * random(3, len(trials), 90)).exp()
    gains[:, 7], gains[:, ::3] = 0, torch.inf
    found = screened(trials, codebooks, full, top, gains)
    assert_close((found * gains).topk(top, largest=False), (full * gains).topk(top, largest=False))
    assert found[:, ::3].isinf().all()


def test_looped_audio_of_any_period_keeps_its_winner():
    codebooks = random(0, 60, 20, 12)
    trials = [random(period, period, 12).repeat(32, 1) for period in range(8, 150)]
    full = torchvq.distortion(trials, codebooks)
    assert torch.equal(screened(trials, codebooks, full, 1, torch.ones_like(full)).argmin(1), full.argmin(1))
    assert torch.equal(torchvq.best_speakers(trials, codebooks)[1][:, 0], full.argmin(1))


@pytest.mark.parametrize("room", [1 << 20, 1500])
def test_every_back_end_searches_in_any_workspace(backend, room, monkeypatch):
    kernels, device = backend
    for name, value in (("LEAST_SEARCH", 0), ("workspace", lambda device: room)):
        monkeypatch.setattr(sys.modules[type(kernels).__module__], name, value, raising=False)
    trials, codebooks = crowd(14, [400, 3, 130], 0.5, 0)
    trials[2][:20] = codebooks[2]  # Too close for the product form.
    full = torch.stack([torch.cdist(x.double(), codebooks.double()).amin(2).sum(1) for x in trials])
    frames, codebooks = Ragged.pack([x.to(device) for x in trials]), codebooks.to(device)
    found = kernels.best_distances(frames, codebooks, Origin.of(codebooks), 2).cpu().double()
    assert found.isinf().any() == (kernels.name != "torch") and found.isfinite().sum() > 9
    assert_close(found, full.where(found.isfinite(), torch.inf), rtol=1e-5, atol=0)
    assert torch.equal(found.topk(2, largest=False).indices, full.topk(2, largest=False).indices)


@pytest.mark.parametrize(("name", "narrow"), [("paper", ()), ("classic", ()), ("classic", (3, 33, 50))])
def test_a_gallery_drops_speakers_but_keeps_its_candidates_and_scores(name, narrow):
    recipe = replace(RECIPES[name], model=replace(RECIPES[name].model, size=32))
    system, rate = recipe.build(CPU), recipe.feature.sample_rate

    def heard(voice, take):
        samples = speak(0, voice, take, 6.0)
        samples = soxr.resample(soxr.resample(samples, 16_000, 8000), 8000, 16_000) if voice in narrow else samples
        return torch.from_numpy(samples[:: 16_000 // rate].copy())

    def frames(voices, take):
        return system.extract([heard(voice, take) for voice in voices])

    batch = Extracted(frames(range(45), 0), torch.arange(45), [None] * 45)
    speakers = EnrollmentFeatures.merge([EnrollmentFeatures.of([f"{v:02}" for v in range(45)], batch)], system)
    scorer, probes = system.scorer(train(system, speakers)), frames(range(30, 60), 1)
    fast, full = scorer.score(probes, top=3), scorer.score(probes)
    assert fast.isinf().double().mean() > 0.2 and full.isfinite().all()
    assert torch.equal(fast.topk(3).indices, full.topk(3).indices)
    assert_close(fast.topk(3).values, full.topk(3).values, rtol=0, atol=1e-3)
