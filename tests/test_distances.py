"""The four distances of codebooks, against SciPy."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from support import random
from torchvq.core import tensor_file
from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import choose_kernels
from torchvq.models import HMM, LBG, TRAINERS, KMeans
from torchvq.models.vq.distances import DISTANCES


@pytest.mark.parametrize("distance", DISTANCES)
def test_scores_agree_with_scipy(backend, distance):
    kernels, device = backend
    frames = (random(0, 3, 60, 4) + 3 * random(1, 3, 1, 4)) @ random(2, 4, 4)
    speech = Speech.ungrouped(Ragged.pack(frames.to(device)))
    trainer = KMeans(5, iterations=2, distance=distance)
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
    speech = Speech.ungrouped(Ragged.pack(frames))
    kernels = choose_kernels(frames.device)
    trainer = KMeans(4, distance="mahalanobis")
    assert trainer.fit(speech, trainer.fit_shared(speech, kernels), kernels, []).score(speech, kernels).isfinite().all()


@pytest.mark.parametrize(
    "trainer", [LBG(8, distance="mahalanobis"), LBG(8, distance="cityblock"), HMM(8, emissions="discrete")], ids=str
)
def test_models_read_from_a_file_score_unseen_frames_exactly_as_before(tmp_path, trainer):
    voices = 3 * random(0, 4, 1, 5)
    enrolled, probes = (Speech.ungrouped(Ragged.pack(voices + random(take, 4, 80, 5))) for take in (1, 2))
    kernels = choose_kernels(voices.device)
    models = trainer.fit(enrolled, trainer.fit_shared(enrolled, kernels), kernels, [])
    tensors = tensor_file.prefixed("own/", models.stacked) | tensor_file.prefixed("shared/", models.shared)
    tensor_file.write(tmp_path / "models", tensors, asdict(trainer))

    tensors, settings = tensor_file.read(tmp_path / "models")
    parts = tensor_file.section(tensors, "own/"), tensor_file.section(tensors, "shared/")
    scores = TRAINERS.choose(trainer.name)(**settings).restore(*parts).score(probes, kernels)
    assert torch.equal(scores, models.score(probes, kernels))
    assert scores.argmax(1).tolist() == [0, 1, 2, 3]


def test_an_unknown_distance_is_refused(command):
    command("train", "model.distance=cosine").refused("model.distance=cosine", "mahalanobis")
