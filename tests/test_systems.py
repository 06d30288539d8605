"""Systems on their own, without a gallery."""

import logging
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchvq import TorchVQError
from torchvq.core.ragged import Ragged, Speech
from torchvq.corpora.synthetic import RATE, speak
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES, Recipe
from torchvq.systems.sampling import thinned

CPU = Compute.choose("cpu")


def heard(system, voices, take):
    step = RATE // system.sample_rate
    return system.extract([torch.from_numpy(speak(0, voice, take, 8.0)[::step].copy()) for voice in voices])


@pytest.mark.parametrize("name", ["paper", "classic"])
def test_two_recordings_are_compared_whatever_else_is_in_the_list(name):
    system = RECIPES[name].build(CPU)
    shared = system.fit_shared(system.keep(heard(system, range(10, 16), 0)))
    takes = [heard(system, range(4), take) for take in (0, 1)]
    recordings = takes[0].concatenate(takes)
    first, second = torch.cartesian_prod(torch.arange(4), torch.arange(4, 8)).T
    scores = system.compare(shared, recordings, first, second)
    assert (scores.view(4, 4).diagonal() > scores.view(4, 4).median(0).values).all()
    assert_close(system.compare(shared, recordings, first[6:7], second[6:7]), scores[6:7], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_stored_whole(name):
    recipe = replace(RECIPES[name], kept_seconds=33, model=replace(RECIPES[name].model, size=7))
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_the_shipped_ubm_is_never_dropped_in_silence(caplog):
    def classic(ubm="auto", **settings):
        return replace(RECIPES["classic"], ubm=ubm, feature=replace(RECIPES["classic"].feature, **settings)).resolved()

    with caplog.at_level(logging.WARNING):
        assert classic(silence=2e-6).ubm == "librispeech" and not caplog.text
        assert classic(width=20).ubm == "none" and "feature.width=20" in caplog.text
    with pytest.raises(TorchVQError, match="use ubm=none"):
        classic("librispeech", width=20)


@given(st.lists(st.integers(0, 900), min_size=1, max_size=9), st.integers(1, 3000))
def test_thinning_is_fair_between_recordings(lengths, limit):
    recordings = Ragged.pack([torch.arange(length) for length in lengths])
    kept = thinned(Speech(recordings, torch.tensor([0, len(lengths)])), limit)
    assert len(kept.rows) == min(limit, sum(lengths))
    for rows, length in zip(kept, lengths):
        assert (rows.diff() > 0).all() and (rows < length).all()
        assert len(rows) == length or len(rows) >= kept.lengths.max() - 1
