"""The four distances of codebooks, against SciPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from support import metrics_of, random
from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import choose_kernels
from torchvq.models.vq.codebooks import KMeans
from torchvq.models.vq.distances import DISTANCES


@pytest.mark.parametrize("distance", DISTANCES)
def test_scores_agree_with_scipy(backend, distance):
    kernels, device = backend
    frames = (random(0, 3, 60, 4) + 3 * random(1, 3, 1, 4)) @ random(2, 4, 4)
    speech, trainer = Speech.ungrouped(Ragged.pack(frames.to(device))), KMeans(5, iterations=2, distance=distance)
    models = trainer.fit(speech, trainer.fit_shared(speech, kernels), kernels, [])
    scores = trainer.restore(models.stacked, models.shared).score(speech, kernels).cpu()
    within = np.mean([np.cov(x.numpy().T, bias=True) for x in frames], 0)
    options = {
        "weighted": {"metric": "seuclidean", "V": within.diagonal()},
        "mahalanobis": {"metric": "mahalanobis", "VI": np.linalg.inv(within)},
    }.get(distance, {"metric": distance})
    codebooks = models.codewords.cpu() @ models.shared.get("whitening", torch.eye(4)).cpu().inverse()
    expected = [[-cdist(x, codebook, **options).min(1).mean() for codebook in codebooks] for x in frames]
    np.testing.assert_allclose(scores, expected, rtol=1e-3)


@pytest.mark.parametrize("scale", [0, 1])
def test_constant_and_repeated_features_leave_finite_scores(scale):
    frames = random(0, 2, 30, 2)[..., [0, 0, 1]] * torch.tensor([1, 1, 0]) * scale
    speech, kernels = Speech.ungrouped(Ragged.pack(frames)), choose_kernels(frames.device)
    trainer = KMeans(4, distance="mahalanobis")
    assert trainer.fit(speech, trainer.fit_shared(speech, kernels), kernels, []).score(speech, kernels).isfinite().all()


@pytest.mark.parametrize(
    "settings", ["model.distance=mahalanobis", "model.distance=cityblock", "model=hmm model.emissions=discrete"]
)
def test_shared_parts_survive_the_gallery_file(command, settings):
    command("train", *settings.split(), "data.speakers=4", "codebook=64", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["correct"] >= 9


def test_an_unknown_distance_is_refused(command):
    command("train", "model.distance=cosine").refused("model.distance=cosine", "mahalanobis")
