import subprocess
import sys

import pytest
import sklearn.cluster
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import torchvq
from support import random
from torchvq.core.ragged import Ragged
from torchvq.kernels import choose_kernels
from torchvq.models.vq.lloyd import Lloyd

TRAINERS = {
    "lbg": torchvq.lbg,
    "kmeans++": torchvq.kmeans,
    "random": lambda *arguments, **options: torchvq.kmeans(*arguments, start="random", **options),
}
each_trainer = pytest.mark.parametrize("train", TRAINERS.values(), ids=TRAINERS)


def squared_error(frames, codebook):
    return torch.cdist(frames.double(), codebook.double()).amin(1).square().sum()


def test_kmeans_agrees_with_scikit_learn_from_the_same_start(backend):
    kernels, device = backend
    frames = [random(u, n, 6) * 3 + 500 for u, n in enumerate([200, 77])]
    start = torch.stack([x[:9] for x in frames])
    ours = Lloyd(Ragged.pack([x.to(device) for x in frames]), kernels, 50, 0).kmeans(9, start.to(device), 0)
    for x, first, codebook in zip(frames, start, ours.cpu()):
        theirs = sklearn.cluster.KMeans(9, init=first.double(), n_init=1, max_iter=50, tol=0).fit(x.double())
        assert_close(codebook.double(), torch.from_numpy(theirs.cluster_centers_), rtol=0, atol=2e-4)


@each_trainer
def test_distortion_is_as_low_as_scikit_learns(train):
    frames = random(0, 40, 8)[torch.arange(2000) % 40] * 2 + random(1, 2000, 8)
    theirs = sklearn.cluster.KMeans(48, init="random", n_init=1, random_state=0).fit(frames).inertia_
    assert squared_error(frames, train([frames], 48)[0]) < 1.1 * theirs


@each_trainer
@given(st.lists(st.integers(1, 120), min_size=1, max_size=4), st.integers(1, 70), st.sampled_from(["auto", "torch"]))
def test_any_size_repeats_and_ignores_the_rest_of_the_batch(train, lengths, size, backend_name):
    frames = [random(u, n, 3) * 10.0**u for u, n in enumerate(lengths)]
    codebooks = train(frames, size, backend=backend_name)
    assert codebooks.shape == (len(frames), size, 3) and codebooks.isfinite().all()
    assert torch.equal(codebooks, train(frames, size, backend=backend_name))
    if backend_name == "auto":  # cdist rounds by the batch's shape, which can tip a tie.
        assert torch.equal(codebooks[-1], train(frames[-1:], size)[0])
    for x, codebook in zip(frames, codebooks):
        assert len(torch.cdist(x.double(), codebook.double()).argmin(1).unique()) == min(size, len(x))


@each_trainer
@pytest.mark.parametrize("size", [7, 16, 1500])
def test_fewer_distinct_frames_than_codewords(train, size):
    distinct = random(0, 7, 12)
    codebooks = train([distinct.repeat(40, 1), distinct[:1], torch.zeros(300, 12)], size)
    assert torchvq.distortion([distinct, distinct[:1], torch.zeros(1, 12)], codebooks).diagonal().max() < 1e-4


def test_empty_cells_are_repaired(backend):
    kernels, device = backend
    frames = random(0, 100, 4).to(device)
    codebook = Lloyd(Ragged.pack([frames]), kernels, 20, 0).kmeans(8, torch.full((1, 8, 4), 50.0, device=device), 0)[0]
    assert len(torch.cdist(frames, codebook).argmin(1).unique()) == 8


def test_no_step_raises_the_distortion_and_seeds_differ():
    frames = random(0, 3, 500, 5)
    lloyd = Lloyd(Ragged.pack(frames), choose_kernels(frames.device), 30, 0)
    lloyd.kmeans(20, "random", 0)
    assert len(lloyd.losses) > 5 and (torch.stack(lloyd.losses).diff(dim=0) <= 1e-6).all()
    assert not torch.equal(torchvq.kmeans(frames, 20, seed=0), torchvq.kmeans(frames, 20, seed=1))


@each_trainer
@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_scale_does_not_matter(train, scale):
    frames = random(0, 2, 200, 4)
    assert_close(train(frames * scale, 10) / scale, train(frames, 10))


@pytest.mark.parametrize(
    "call",
    [
        lambda: torchvq.lbg(random(0, 10, 3), 2),
        lambda: torchvq.lbg([random(0, 10, 3), random(0, 0, 3)], 2),
        lambda: torchvq.lbg(random(0, 1, 10, 3), 0),
        lambda: torchvq.kmeans(random(0, 1, 10, 3).log(), 2),
        lambda: torchvq.kmeans(random(0, 1, 10, 3), 2, start="best"),
        lambda: torchvq.distortion(random(0, 1, 10, 3), random(0, 2, 4, 5)),
        lambda: torchvq.distortion(random(0, 1, 10, 3).log(), random(0, 2, 4, 3)),
        lambda: torchvq.distortion([], random(0, 2, 4, 3)),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(torchvq.TorchVQError):
        call()


def test_a_new_kind_of_model_is_one_new_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torchvq.models.base import TRAINERS, Trainer\n"
        "class Mine(Trainer): name = 'mine'\n"
        "TRAINERS.add(Mine.name, Mine)\n"
    )
    program = "import sys, torchvq.models as m; m.__path__.append(sys.argv[1]); print(m.TRAINERS['mine'].__name__)"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).strip() == "Mine"


def test_the_library_loads_nothing_of_the_application():
    heavy = "{'hydra', 'tensorboard', 'matplotlib', 'triton'}"
    program = (
        f"import sys, torch; from torchvq import *; lbg(torch.rand(2, 9, 3), 2); print({heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
