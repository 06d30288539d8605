"""A small CAM++ for tests that run without the download.

Its weights are random but for the last layer, which is fitted to synthetic voices so that it tells others apart.
Import the fixtures `tiny_encoder` and `tiny_encoder_folder` to use it.
"""

import hashlib
import os

import pytest
import torch

from torchvq.corpora.synthetic import speak
from torchvq.features.filterbank import Filterbank
from torchvq.kernels import Compute
from torchvq.models.encoder import campplus, weights
from torchvq.models.encoder.layers import fold

FRONT, GROWTH, WIDTH, LAYERS = 32, 32, 128, 2
VOICES, TAKES, SECONDS, SEED = 40, 4, 1.0, 977


def random_weights(seed=0, outputs=campplus.DIMENSIONS):
    """Tensors under the publisher's names."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}

    def noise(*shape):
        return torch.randn(*shape, generator=generator)

    def norm(name, channels):
        for part, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            tensors[f"{name}.{part}"] = centre + 0.1 * noise(channels)

    def layer(name, *shape, then=None, bias=False):
        weight = noise(*shape)
        tensors[f"{name}.weight"] = weight * (1.5 / weight[0].numel()) ** 0.5
        if bias:
            tensors[f"{name}.bias"] = 0.1 * noise(shape[0])
        if then:
            norm(then, shape[0])

    layer("head.conv1", FRONT, 1, 3, 3, then="head.bn1")
    for stage in ("head.layer1", "head.layer2"):
        layer(f"{stage}.0.shortcut.0", FRONT, FRONT, 1, 1, then=f"{stage}.0.shortcut.1")
        for block, number in ((0, 1), (0, 2), (1, 1), (1, 2)):
            layer(f"{stage}.{block}.conv{number}", FRONT, FRONT, 3, 3, then=f"{stage}.{block}.bn{number}")
    layer("head.conv2", FRONT, FRONT, 3, 3, then="head.bn2")
    layer("xvector.tdnn.linear", WIDTH, FRONT * 10, 5, then="xvector.tdnn.nonlinear.batchnorm")
    for block in (1, 2, 3):
        for number in range(LAYERS):
            name, channels = f"xvector.block{block}.tdnnd{number + 1}", WIDTH + number * GROWTH
            norm(f"{name}.nonlinear1.batchnorm", channels)
            layer(f"{name}.linear1", 64, channels, 1, then=f"{name}.nonlinear2.batchnorm")
            layer(f"{name}.cam_layer.linear_local", GROWTH, 64, 3)
            layer(f"{name}.cam_layer.linear1", 32, 64, 1, bias=True)
            layer(f"{name}.cam_layer.linear2", GROWTH, 32, 1, bias=True)
        norm(f"xvector.transit{block}.nonlinear.batchnorm", WIDTH + LAYERS * GROWTH)
        layer(f"xvector.transit{block}.linear", WIDTH, WIDTH + LAYERS * GROWTH, 1)
    norm("xvector.out_nonlinear.batchnorm", WIDTH)
    layer("xvector.dense.linear", outputs, 2 * WIDTH, 1)
    tensors["xvector.dense.nonlinear.batchnorm.running_mean"] = torch.zeros(outputs)
    tensors["xvector.dense.nonlinear.batchnorm.running_var"] = torch.ones(outputs)
    return tensors


def fitted_weights():
    """The last layer centres the pooled statistics, and is their shrunk linear discriminant."""
    tensors = random_weights(outputs=2 * WIDTH)
    tensors["xvector.dense.linear.weight"] = torch.eye(2 * WIDTH)[..., None]
    network = campplus.CamPlusPlus(fold(tensors))
    filterbank = Filterbank(Compute.choose("cpu", "torch"))

    def statistics_of(voice):
        return network(filterbank([torch.from_numpy(speak(SEED, voice, take, SECONDS)) for take in range(TAKES)]))

    statistics = torch.stack([statistics_of(voice) for voice in range(VOICES)])
    voices = statistics.mean(1)
    within = torch.cov((statistics - voices[:, None]).flatten(0, 1).T)
    variances, directions = torch.linalg.eigh(within)
    whitening = directions / (variances + 0.3 * variances.mean()).sqrt()
    between = torch.linalg.svd((voices - voices.mean(0)) @ whitening, full_matrices=False).Vh[: VOICES // 2]
    spread = torch.randn(campplus.DIMENSIONS, len(between), generator=torch.Generator().manual_seed(0))
    projection = torch.linalg.qr(spread).Q @ between @ whitening.T
    tensors["xvector.dense.linear.weight"] = projection[..., None].contiguous()
    tensors["xvector.dense.nonlinear.batchnorm.running_mean"] = projection @ voices.mean(0)
    tensors["xvector.dense.nonlinear.batchnorm.running_var"] = torch.ones(campplus.DIMENSIONS)
    return tensors


def install(folder, monkeypatch):
    """Makes this process, and any that it starts, take the file in `folder` for the published one."""
    digest = hashlib.sha256((folder / weights.NAME).read_bytes()).hexdigest()
    monkeypatch.setenv("TORCHVQ_MODELS", str(folder))
    monkeypatch.setattr(weights, "SHA256", digest)
    (folder / "sitecustomize.py").write_text(f"import {weights.__name__} as weights\nweights.SHA256 = {digest!r}\n")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def tiny_encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "tiny-encoder"
    if not folder.exists():  # Each module that imports this fixture runs it.
        folder.mkdir()
        torch.save(fitted_weights(), folder / weights.NAME)
    return folder


@pytest.fixture
def tiny_encoder(tiny_encoder_folder, monkeypatch):
    """The small encoder is installed."""
    install(tiny_encoder_folder, monkeypatch)
