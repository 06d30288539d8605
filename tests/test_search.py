"""Fast search must give what scoring every speaker in full gives."""

from dataclasses import replace

import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import torchvq
from support import random
from torchvq.corpora.synthetic import speak
from torchvq.features.extraction import Extracted
from torchvq.features.frontend import FrontEnd
from torchvq.gallery.kept import KeptSpeech
from torchvq.gallery.recipe import RECIPES
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute, cpu
from torchvq.ragged import Speech

CPU = Compute.choose("cpu")


@pytest.fixture(scope="module", autouse=True)
def always_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "SPEAKERS_PER_WINNER", 2)
        patch.setattr(cpu, "LEAST_SEARCH", 0)
        patch.setattr(cpu, "SEARCH_PAIRS", 200)
        patch.setattr(cpu, "SMALLEST_TASK", 1 << 15)
        yield


@given(
    st.lists(st.integers(1, 400), max_size=5), st.integers(1, 6), st.sampled_from([0.02, 0.3, 1]), st.integers(0, 99)
)
def test_the_best_speakers_are_those_of_all_distortions(lengths, top, apart, seed):
    voices = apart * random(seed, 90, 1, 12)
    codebooks = random(1, 1, 20, 12) + voices + 0.1 * apart * random(2, 90, 20, 12)
    frames = [random(u, n, 12) + voices[u] for u, n in enumerate([500, *lengths])]
    expected = torchvq.distortion(frames, codebooks).topk(top, largest=False)
    distortions, speakers = torchvq.best_speakers(frames, codebooks, top)
    assert torch.equal(speakers, expected.indices)
    assert_close(distortions, expected.values, rtol=1e-5, atol=0)


@pytest.mark.parametrize(("name", "narrow"), [("paper", ()), ("best", ()), ("best", (3, 33, 50))])
def test_a_gallery_drops_speakers_but_keeps_its_candidates_and_scores(name, narrow):
    recipe = replace(RECIPES[name], model=replace(RECIPES[name].model, size=32))
    frontend, rate = FrontEnd(recipe.feature, CPU), recipe.feature.sample_rate

    def heard(voice, take):
        samples = speak(0, voice, take, 6.0)
        samples = soxr.resample(soxr.resample(samples, 16_000, 8000), 8000, 16_000) if voice in narrow else samples
        return torch.from_numpy(samples[:: 16_000 // rate].copy())

    def frames(voices, take):
        return frontend([heard(voice, take) for voice in voices])

    kept = KeptSpeech.of([f"{v:02}" for v in range(45)], Extracted(frames(range(45), 0), torch.arange(45), []))
    roster, trials = Roster.fit(recipe, kept, CPU, 0.05), Speech.ungrouped(frames(range(30, 60), 1))
    fast, full = roster.score(trials, CPU, top=3), roster.score(trials, CPU)
    assert roster.bands.bool().sum() >= len(narrow[:2])
    assert fast.isinf().double().mean() > 0.2 and full.isfinite().all()
    assert torch.equal(fast.topk(3).indices, full.topk(3).indices)
    assert_close(fast.topk(3).values, full.topk(3).values, rtol=0, atol=1e-3)
