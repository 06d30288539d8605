"""The neural recipe's scoring, on made-up embeddings, against naive float64 formulas."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from support import random
from torchvq import TorchVQError
from torchvq.core.ragged import Ragged, offsets_of
from torchvq.corpora.synthetic import speak
from torchvq.features.streams import Features
from torchvq.kernels import Compute
from torchvq.systems.base import Change, Enrolled
from torchvq.systems.neural.settings import ScoringSettings
from torchvq.systems.recipe import RECIPES

CPU = Compute.choose("cpu")
WIDTH = 192
SCORING = ScoringSettings(
    prior_pieces=7, band_weight=3, shortlist=1, cohort=2, short_seconds=3,
    bar=0.3, bar_per_deviation=0.05, bar_when_long=0.1, bar_per_cohort=0.2, deviation=0.09, least_cohort=0.15,
)  # fmt: skip


def system_with(scoring=SCORING):
    return replace(RECIPES["neural"], scoring=scoring).build(CPU)


def recordings(voices, seed, each=1, cuts=0.0, seconds=4.0):
    """`each` recordings of every voice, in one group."""
    centres = torch.stack([random(1000 + voice, WIDTH) + random(0, WIDTH) / 2 for voice in voices])
    rows = normalize((centres[:, None] + 0.7 * random(seed, len(voices), each, WIDTH)).flatten(0, 1))
    cuts, seconds = (torch.as_tensor(x).expand(len(voices)).repeat_interleave(each) for x in (cuts, seconds))
    features = Features.of({"embeddings": Ragged.pack(rows[:, None]), "cut": Ragged.pack(cuts[:, None])}, seconds)
    return features.grouped(offsets_of([each] * len(voices)))


def enrolled(system, speakers):
    shared = system.fit_shared(speakers)
    return Enrolled(system.enroll(speakers, shared, []), shared, speakers.select)


def test_scores_follow_the_formula():
    system = system_with()
    speaker_cuts, probe_cuts, seconds = [0, 0, 1.0, 0.1, 0.5], [0, 1.0, 0.6], [1.0, 6, 60]
    speakers, probes = recordings(range(5), 1, 4, speaker_cuts), recordings([0, 1, 9], 2, 1, probe_cuts, seconds)
    own = speakers.streams["embeddings"].rows.double().numpy().reshape(5, 4, WIDTH)
    scatter = sum(np.cov(rows.T) for rows in own)
    within = np.eye(WIDTH) + 15 / (15 + 7) * scatter / np.diag(scatter).mean()
    across = within + 3 * system.recipe.encoder.band_covariance().double().numpy()
    within, across = (np.linalg.inv(scipy.linalg.sqrtm(covariance)) for covariance in (within, across))
    gumbel = scipy.stats.gumbel_r()
    expected = []
    for probe, cut, length in zip(probes.streams["embeddings"].rows.double().numpy(), probe_cuts, seconds):
        row = []
        for mean, gap in zip(own.mean(1), np.abs(np.subtract(speaker_cuts, cut))):
            whitening = across if gap > 0.25 else within
            row.append(np.arctanh(1 - scipy.spatial.distance.cosine(probe @ whitening, mean @ whitening)))
        crowding = scipy.stats.norm.ppf(0.95 ** (1 / 5)) - scipy.stats.norm.ppf(0.95)
        bar = 0.3 + 0.05 * crowding + 0.1 * max(0, 1 - 3 / length) + 0.2 * max(0.15, np.mean(sorted(row)[-3:-1]))
        expected.append((np.array(row) - bar) / 0.09 + (gumbel.isf(0.05) - gumbel.mean()) / gumbel.std())
    found = system.scorer(enrolled(system, speakers)).score(probes)
    assert_close(found.double(), torch.from_numpy(np.array(expected)), rtol=0, atol=5e-3)


@given(st.integers(1, 9), st.integers(1, 4), st.integers(0, 99))
def test_adding_and_removing_speakers_is_exact(count, each, seed):
    system = system_with()
    old, new = recordings(range(count), seed, each), recordings([50, 51], seed, 3)
    nobody, before = old.select(slice(0, 0)), system.fit_shared(old)
    added, _ = system.revise(before, {}, Change(nobody, new, False))
    assert_close(added, system.fit_shared(Features.concatenate([new, old])), rtol=0, atol=0)
    assert_close(system.revise(added, {}, Change(new, nobody, True))[0], before, rtol=0, atol=0)


@pytest.mark.parametrize("count", [1, 30, 20_000])
def test_few_impostors_are_named_in_a_gallery_of_any_size(count):
    """Voices differ in few dimensions, as real ones do, so that a large gallery has near neighbours."""
    system = system_with(ScoringSettings(shortlist=1))
    basis, voices = torch.linalg.qr(random(1, WIDTH, 50)).Q.T, random(2, count + 200, 50)

    def heard(which, seed, noise):
        rows = normalize(normalize(voices[which] @ basis) + noise * normalize(random(seed, len(which), WIDTH)))
        streams = {"embeddings": Ragged.pack(rows[:, None]), "cut": Ragged.pack(torch.zeros(len(rows), 1))}
        return Features.of(streams, torch.full((len(rows),), 4))

    scorer = system.scorer(enrolled(system, heard(torch.arange(count), 3, 0.2)))
    members = torch.arange(200) % count
    own, impostors = scorer.score(heard(members, 4, 0.6)), scorer.score(heard(count + torch.arange(200), 5, 0.6))
    limit = system.threshold(0.05)
    assert (own.argmax(1) == members).all() and (own.amax(1) >= limit).double().mean() >= 0.95
    assert (impostors.amax(1) >= limit).double().mean() <= 0.05


def test_the_classic_score_settles_a_close_call_and_raises_nobody():
    def with_frames(features, voices, take):
        frames = system.frontend([torch.from_numpy(speak(0, voice, take, 12.0)) for voice in voices])
        return features.with_stream("frames", frames)

    system, alone = system_with(ScoringSettings()), system_with(ScoringSettings(shortlist=1))
    twins = Features.concatenate([recordings([0], 1), recordings([0], 1), recordings([5], 1)])
    speakers = enrolled(system, system.keep(with_frames(twins, [3, 4, 5], 0)))
    probes = Features.concatenate([with_frames(recordings([0, 0, 0], take), [3, 4, 5], take) for take in range(2, 7)])
    both, encoder_only = system.scorer(speakers).score(probes), alone.scorer(speakers).score(probes)
    winners = both.argmax(1).view(5, 3)
    assert (winners[:, :2] == torch.arange(2)).sum() >= 9
    assert (winners != 2).all() and (both <= encoder_only).all()


def test_a_pair_scores_the_same_in_either_order_and_in_any_list():
    system = system_with()
    shared, clips = system.fit_shared(recordings(range(9), 1, 3)), recordings([20, 20, 21], 2, cuts=[0, 1.0, 0])
    scores = system.compare(shared, clips, torch.tensor([0, 1, 0]), torch.tensor([1, 0, 2]))
    assert scores[0] == pytest.approx(scores[1]) and scores[0] > 2 * scores[2]
    assert_close(system.compare(shared, clips.select(slice(0, 2)), torch.tensor([0]), torch.tensor([1])), scores[:1])


def test_two_names_for_a_voice_and_misfiled_recordings_are_found():
    system = system_with(ScoringSettings())
    speakers = enrolled(system, recordings([0, 1, 2, 1, 3], 1, 5))
    assert sorted(system.alike(speakers, torch.arange(5))) == [(1, 3), (3, 1)]
    voices = [0] * 5 + [1] * 4 + [0] + [2] * 2 + [77] + [2] * 2
    mixed = recordings(voices, 2).grouped(torch.tensor([0, 5, 10, 15]))
    assert system.misfiled(enrolled(system, mixed), torch.arange(3))[0] == (1, 4, 0)
    assert (2, 2, None) in system.misfiled(enrolled(system, mixed), torch.tensor([2]))


@pytest.mark.parametrize("change", [{"ubm": "none"}, {"feature": RECIPES["paper"].feature}])
def test_settings_that_the_second_opinion_cannot_take_are_refused(change):
    with pytest.raises(TorchVQError, match="use recipe=classic"):
        replace(RECIPES["neural"], **change).build(CPU)
