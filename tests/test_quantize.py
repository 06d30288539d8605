import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import vq

import torchvq
from support import ROOT, random


def by_scipy(frames, codebook):
    return vq(frames.double().numpy(), codebook.double().numpy())[0].tolist() if len(frames) else []


@pytest.mark.parametrize("backend_name", ["auto", "torch"])
@given(
    st.lists(st.integers(0, 300), min_size=1, max_size=4),
    st.integers(1, 40),
    st.integers(1, 20),
    st.sampled_from([(1, 0), (1, 100), (1e-25, 0), (1e25, 0)]),
)
def test_each_frame_gets_the_codeword_that_scipy_finds(backend_name, lengths, size, width, placing):
    scale, shift = placing
    frames = [scale * random(seed, length, width) + shift for seed, length in enumerate(lengths)]
    codebooks = scale * random(9, len(frames), size, width) + shift
    own = torchvq.quantize(frames, codebooks, backend=backend_name)
    shared = torchvq.quantize(frames, codebooks[0], backend=backend_name)
    assert [indices.tolist() for indices in own] == list(map(by_scipy, frames, codebooks))
    assert [indices.tolist() for indices in shared] == [by_scipy(rows, codebooks[0]) for rows in frames]


@pytest.mark.parametrize("shape", [(), (7,), (0,), (2, 3, 5)])
def test_one_codebook_takes_frames_of_any_shape(shape):
    frames, codebook = random(0, *shape, 4).requires_grad_(), random(1, 6, 4)
    assert torch.equal(torchvq.quantize(frames, codebook), (frames[..., None, :] - codebook).norm(dim=-1).argmin(-1))


@pytest.mark.parametrize(
    ("frames", "codebook", "message"),
    [
        (torch.ones(2, 5, 4), torch.ones(3, 6, 4), "2 sequences need as many"),
        (torch.ones(5, 4), torch.ones(6, 3), "must have shape"),
        (torch.full((5, 4), torch.nan), torch.ones(6, 4), "finite"),
    ],
)
def test_wrong_input_is_refused(frames, codebook, message):
    with pytest.raises(torchvq.TorchVQError, match=message):
        torchvq.quantize(frames, codebook)


def test_the_example_in_the_docs_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(example, names)
    assert torch.equal(names["own"][0], names["codes"][0]) and names["straight_through"].requires_grad
