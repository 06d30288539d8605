"""Voiceprints against naive float64 formulas, and on clips and voices that nothing was fitted on."""

from dataclasses import asdict, replace

import pytest
import scipy.linalg
import torch
from torch.testing import assert_close

from support import random
from torchvq import TorchVQError
from torchvq.core.ragged import Ragged, Speech
from torchvq.core.tensor_file import section
from torchvq.kernels import choose_kernels
from torchvq.kernels.precision import NEGLIGIBLE
from torchvq.models import Voiceprint
from torchvq.models.supervector.contrast import ContrastSettings, contrast_scores, fit_contrasts
from torchvq.models.supervector.extraction import supervectors
from torchvq.models.supervector.nap import apply_nap_, fit_nap

KERNELS = choose_kernels(torch.device("cpu"))
WIDTH = 44
# No value is a default, so a setting that the code ignored would show.
TRAINER = Voiceprint(
    size=16,
    alignment_features=20,
    covariance_features=36,
    mean_relevance=9,
    covariance_relevance=25,
    weight_exponent=0.5,
    covariance_compression=0.45,
    codebook_weight=0.7,
    codebook_stride=3,
    codebook_allowance=2,
    speech_distance=1.6,
)
NEW_VOICES = range(20, 28)


def voice(seed, take, frames):
    """A voice is a way to mix features. All voices have the same mean."""
    return random(1000 * seed + take, frames, WIDTH) @ (torch.eye(WIDTH) + random(seed + 77, WIDTH, WIDTH) / 12)


def speech_of(clips):
    return Speech.ungrouped(Ragged.pack(list(clips)))


def vectors_of(clips, shared):
    return torch.cat([*supervectors(Ragged.pack(clips), shared, TRAINER, KERNELS)])


@pytest.fixture(scope="module")
def background():
    return speech_of(voice(seed, 0, 600) for seed in range(16))


@pytest.fixture(scope="module")
def prior(background):
    return TRAINER.fit_prior(background, KERNELS)


@pytest.fixture(scope="module")
def shared(prior, background):
    return TRAINER.adapt_shared(prior, background, KERNELS)


def whitened(clip, shared):
    return (clip.double() - shared["centre"]) @ shared["whitening"].double()


def posteriors(x, ubm):
    leading = slice(TRAINER.alignment_features)
    normal = torch.distributions.Normal(ubm["means"][:, leading], ubm["variances"][:, leading].sqrt())
    return (normal.log_prob(x[:, None, leading]).sum(2) + ubm["weights"].log()).softmax(1).T


def naive_means(x, ubm):
    relevance = TRAINER.mean_relevance
    for shares, weight, mean, wccn in zip(posteriors(x, ubm), ubm["weights"], ubm["means"], ubm["local"]):
        adapted = (shares @ x + relevance * mean) / (shares.sum() + relevance)
        yield weight**TRAINER.weight_exponent * (adapted - mean) @ wccn


def naive_covariances(x, ubm):
    width = TRAINER.covariance_features
    relevance = TRAINER.covariance_relevance
    identity = torch.eye(width)
    for shares, wccn in zip((posteriors(x, ubm) - NEGLIGIBLE).relu(), ubm["local"]):
        count = shares.sum()
        scatter = count * torch.cov((x[:, :width] @ wccn).T, correction=0, aweights=shares + 1e-30)
        adapted = (scatter + relevance * identity) / (count**2 / (count + 1) + relevance)
        shift = adapted - identity
        size = shift.square().sum() / width
        square_term = (shift @ shift - size * identity) / (1 + 4 * size).sqrt()
        compressed = shift - TRAINER.covariance_compression * square_term
        yield compressed[torch.ones_like(compressed, dtype=torch.bool).triu()]


def test_supervectors_follow_the_formula_alone_and_in_a_batch(shared):
    clips = [voice(3, 1, 1), voice(4, 1, 90), voice(5, 1, 700)]
    exact = {name: tensor.double() for name, tensor in shared.items()}
    for clip, found in zip(clips, vectors_of(clips, shared), strict=True):
        parts = []
        for prefix, formula in (("fine/", naive_means), ("coarse/", naive_covariances)):
            ubm = section(exact, prefix)
            part = torch.cat([*formula(whitened(clip, exact), ubm)])
            part = part - (ubm["directions"] @ part * ubm["damping"]) @ ubm["directions"]
            parts.append(part / part.norm() / 2**0.5)
        assert_close(found.double(), torch.cat(parts), rtol=0, atol=2e-4)


def test_scores_follow_the_formula_after_a_round_trip(shared):
    enrolled = [voice(20, 0, 100), voice(21, 0, 400)]
    probes = [voice(20, 1, 50), voice(22, 1, 200), voice(21, 1, 80) * 4]  # The last is far from any speech.
    fitted = TRAINER.fit(speech_of(enrolled), shared, KERNELS, [])
    models = Voiceprint(**asdict(TRAINER)).restore(fitted.stacked, shared)
    scores = models.score(speech_of(probes), KERNELS)
    cosines = vectors_of(probes, shared) @ vectors_of(enrolled, shared).T
    for u, probe in enumerate(probes):
        x = whitened(probe, shared)[:: TRAINER.codebook_stride]
        ubm_distortion = torch.cdist(x, shared["fine/means"].double()).amin(1).mean()
        penalty = (ubm_distortion / WIDTH**0.5 - TRAINER.speech_distance).relu()
        assert (penalty > 0) == (probe is probes[-1])
        for s, frames in enumerate(enrolled):
            distortion = torch.cdist(x, models.codewords[s].double()).amin(1).mean()
            log_ratio = (ubm_distortion / distortion).log() + TRAINER.codebook_allowance / len(frames) ** 0.5
            expected = cosines[u, s] + TRAINER.codebook_weight * log_ratio - penalty
            assert float(scores[u, s]) == pytest.approx(float(expected), abs=1e-4)


def test_covariances_tell_voices_apart_and_ignore_an_offset_in_the_fine_features(shared):
    def covariances(take, offset):
        offsets = offset * (torch.arange(WIDTH) >= TRAINER.alignment_features)
        clips = [voice(seed, take, 500) + offsets for seed in NEW_VOICES]
        return vectors_of(clips, shared)[:, shared["fine/means"].numel() :]

    assert (covariances(1, 0) @ covariances(2, 0).T).argmax(1).tolist() == list(range(8))
    assert_close(covariances(1, 2), covariances(1, 0), rtol=0, atol=1e-4)


def test_frozen_parts_come_from_the_prior_alone_and_tell_new_voices_apart(prior):
    before = {name: tensor.clone() for name, tensor in prior.items()}
    frozen = TRAINER.frozen_shared(prior, KERNELS)
    assert_close(prior, before, rtol=0, atol=0)
    assert frozen.keys() - prior.keys() == {"fine/local", "coarse/local"}
    assert all(torch.equal(frozen[name], prior[name]) for name in frozen.keys() & prior.keys())
    for wccn, covariances in (
        (frozen["fine/local"], prior["fine/variances"].diag_embed()),
        (frozen["coarse/local"], prior["coarse/covariances"]),
    ):
        assert_close(wccn.mT @ covariances @ wccn, torch.eye(wccn.shape[1]).expand_as(wccn), rtol=0, atol=1e-4)

    models = TRAINER.fit(speech_of(voice(seed, 1, 600) for seed in NEW_VOICES), frozen, KERNELS, [])
    scores = models.score(speech_of(voice(seed, 2, 400) for seed in NEW_VOICES), KERNELS)
    impostor_scores = scores[~torch.eye(len(scores), dtype=torch.bool)]
    assert scores.diagonal().min() > impostor_scores.max()


def test_nap_damps_the_principal_components_of_scipy():
    segments = random(0, 300, 500) * torch.linspace(0.1, 1, 500) ** 8
    _, singular_values, components = map(torch.from_numpy, scipy.linalg.svd(segments.double()))
    third_variance = float(singular_values[2] ** 2 / len(segments))
    nap = fit_nap(segments, rank=5, half_power_variance=third_variance)
    assert_close(
        (nap["directions"].double().flip(0) @ components[:5].T).abs(), torch.eye(5).double(), rtol=0, atol=1e-3
    )
    # Equal parts of the third component, and of one that is left alone.
    mixed = (components[2] + components[9])[None].float()
    apply_nap_(mixed, **nap)
    assert ((components[[2, 9]].float() @ mixed[0]) ** 2).tolist() == pytest.approx([1 / 3, 2 / 3], abs=1e-3)


def test_a_prior_of_another_width_is_refused(prior, background):
    other = replace(TRAINER, covariance_features=30)
    with pytest.raises(TorchVQError, match=r"covariance_features=30 .* use 36"):
        other.adapt_shared(prior, background, KERNELS)
    with pytest.raises(TorchVQError, match="covariance_features=30"):
        other.frozen_shared(prior, KERNELS)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("alignment_features", 37), ("mean_relevance", 0), ("codebook_weight", 0), ("codebook_stride", 0), ("seed", -1)],
)
def test_a_wrong_setting_is_refused(setting, value):
    with pytest.raises(TorchVQError, match=f"{setting}={value}"):
        replace(TRAINER, **{setting: value})


def test_a_contrast_is_the_cosine_with_the_speaker_less_that_with_the_decoys(shared):
    settings = ContrastSettings(covariance_weight=3)
    own, higher, lower, probes = ([voice(seed, take, 300) for seed in (20, 21)] for take in range(4))
    models = TRAINER.fit(speech_of(own), shared, KERNELS, [])
    contrasts = fit_contrasts(models, [speech_of(higher), speech_of(lower)], settings, KERNELS)
    decoys = (vectors_of(higher, shared) + vectors_of(lower, shared)) / 2
    products = vectors_of(probes, shared) * (vectors_of(own, shared) - decoys).flip(0)
    means, covariances = products.tensor_split([shared["fine/means"].numel()], 1)
    found = contrast_scores(vectors_of(probes, shared), torch.tensor([1, 0]), contrasts)
    assert_close(found, means.sum(1) + 3 * covariances.sum(1), rtol=0, atol=1e-3)


def test_a_long_probe_has_the_mean_supervector_of_windows_that_cover_it(shared):
    short, long = voice(20, 1, 80), voice(21, 1, 250)
    models = TRAINER.fit(speech_of([short]), shared, KERNELS, [])
    windows = vectors_of([long[:100], long[75:175], long[150:]], shared)
    expected = torch.stack([vectors_of([short], shared)[0], windows.mean(0)])
    assert_close(models.embedded(speech_of([short, long]), 100, KERNELS).vectors, expected)
