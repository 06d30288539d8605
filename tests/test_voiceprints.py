"""Supervectors against a naive float64 formula, and what they are meant to ignore."""

import pytest
import torch
from torch.testing import assert_close

from support import random
from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import section
from torchvq.kernels import choose_kernels
from torchvq.kernels.precision import NEGLIGIBLE
from torchvq.models.supervector import extraction as long
from torchvq.models.supervector.training import adapt, fit_prior
from torchvq.models.supervector.ubm import ALIGNED

KERNELS, WIDTH = choose_kernels(torch.device("cpu")), 44


def voice(seed, take, frames):
    """A voice is a way to mix features. All voices have the same mean."""
    return random(1000 * seed + take, frames, WIDTH) @ (torch.eye(WIDTH) + random(seed + 77, WIDTH, WIDTH) / 12)


@pytest.fixture(scope="module")
def shared():
    speakers = Ragged.pack([voice(seed, 0, 600) for seed in range(16)])
    return adapt(speakers, fit_prior(speakers, 0, KERNELS), KERNELS)


def posteriors(x, background):
    normal = torch.distributions.Normal(background["means"][:, :ALIGNED], background["variances"][:, :ALIGNED].sqrt())
    return (normal.log_prob(x[:, None, :ALIGNED]).sum(2) + background["weights"].log()).softmax(1).T


def naive_shifts(x, fine):
    for shares, weight, mean, local in zip(posteriors(x, fine), fine["weights"], fine["means"], fine["local"]):
        yield weight**0.25 * (shares @ (x - mean)) @ local / (shares.sum() + long.SHIFT_RELEVANCE)


def naive_covariances(x, coarse):
    identity = torch.eye(long.PAIRED)
    for shares, local in zip((posteriors(x, coarse) - NEGLIGIBLE).relu(), coarse["local"]):
        y, count = x[:, : long.PAIRED] @ local, shares.sum()
        freedom, scatter = count**2 / (count + 1), count * torch.cov(y.T, correction=0, aweights=shares + 1e-30)
        excess = (scatter - freedom * identity) / (freedom + long.COVARIANCE_RELEVANCE)
        size = excess.square().sum() / long.PAIRED
        bent = excess - long.BEND * (excess @ excess - size * identity) / (1 + 4 * size).sqrt()
        yield bent[torch.ones_like(bent, dtype=torch.bool).triu()]


def test_supervectors_follow_the_formula_alone_and_in_a_batch(shared):
    clips, exact = [voice(3, 1, 1), voice(4, 1, 90), voice(5, 1, 700)], {k: v.double() for k, v in shared.items()}
    for clip, found in zip(clips, *long.supervectors(Ragged.pack(clips), shared, KERNELS), strict=True):
        parts = []
        for prefix, formula in (("fine/", naive_shifts), ("coarse/", naive_covariances)):
            own = section(exact, prefix)
            part = torch.cat([*formula((clip - exact["centre"]) @ exact["whitening"], own)])
            part = part - (own["directions"] @ part * own["damping"]) @ own["directions"]
            parts.append(part / part.norm() / 2**0.5)
        assert_close(found.double(), torch.cat(parts), rtol=0, atol=2e-4)


def test_covariances_tell_voices_apart_and_ignore_an_offset_in_the_fine_features(shared):
    def covariances(take, offset):
        clips = Ragged.pack(
            [voice(seed, take, 500) + offset * (torch.arange(WIDTH) >= ALIGNED) for seed in range(20, 28)]
        )
        return next(long.supervectors(clips, shared, KERNELS))[:, shared["fine/means"].numel() :]

    assert (covariances(1, 0) @ covariances(2, 0).T).argmax(1).tolist() == list(range(8))
    assert_close(covariances(1, 2), covariances(1, 0), rtol=0, atol=1e-4)
