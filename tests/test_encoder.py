"""The filterbank against torchaudio's, and every form of the encoder against the plain network."""

import json
from types import SimpleNamespace

import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain_encoder import PlainCamPlusPlus

from pretend_gpu import GPU, PretendGPU
from tiny_encoder import install, random_weights
from torchvq.core.torchaudio_import import torchaudio
from torchvq.corpora.synthetic import RATE, speak
from torchvq.features.filterbank import Filterbank
from torchvq.kernels import BACKENDS, Compute, Kernels
from torchvq.kernels.cpu import dense_blocks
from torchvq.kernels.cpu.simd_bytes import FAMILY
from torchvq.kernels.guard import say_once
from torchvq.kernels.verdicts import Verdicts
from torchvq.models.encoder import weights
from torchvq.models.encoder.campplus import CamPlusPlus
from torchvq.models.encoder.layers import fold
from torchvq.models.encoder.quantized import QuantizedCamPlusPlus
from torchvq.systems import encoder as encoder_module
from torchvq.systems.encoder import PIECE_SAMPLES, Encoder, installed_encoder

CPU = torch.device("cpu")
# The least, both sides of a segment's end, and three segments.
FRAME_COUNTS = (3, 4, 17, 199, 200, 201, 203, 431)
PUBLISHED = random_weights()
SPEECH = torch.from_numpy(speak(1, 0, 0, seconds=6))

needs_bytes = pytest.mark.skipif(FAMILY is None, reason="this CPU has no 8-bit products")


def clip_of(frames):
    return SPEECH[frames : frames + 240 + 160 * frames]


def kaldi_frames(waveform):
    return torchaudio.compliance.kaldi.fbank(waveform[None], num_mel_bins=80)


def plain(waveforms, published=PUBLISHED):
    network = PlainCamPlusPlus(published)
    return torch.cat([network((frames - frames.mean(0))[None]) for frames in map(kaldi_frames, waveforms)])


def relative_error(found, expected):
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    torch.save(PUBLISHED, folder / weights.NAME)
    return folder / weights.NAME


@pytest.fixture
def installed(file, monkeypatch):
    install(file.parent, monkeypatch)


@pytest.fixture(scope="module", params=BACKENDS)
def small(request, file):
    with pytest.MonkeyPatch.context() as monkeypatch:
        install(file.parent, monkeypatch)
        return Encoder(file, Compute(CPU, request.param))


@pytest.mark.parametrize("backend_name", BACKENDS)
def test_the_filterbank_is_kaldis(backend_name):
    waveforms = [SPEECH[:400], SPEECH[:559], SPEECH[7:9000] + 0.2, torch.zeros(800), 1e-3 * SPEECH[:4000]]
    for found, waveform in zip(Filterbank(Compute(CPU, backend_name))(waveforms), waveforms, strict=True):
        torch.testing.assert_close(found.double(), kaldi_frames(waveform.double()), atol=5e-3, rtol=0)


def test_it_is_the_plain_network(small):
    clips = [clip_of(frames) for frames in FRAME_COUNTS]
    exact = small.compute.backend == "torch" or FAMILY is None
    assert isinstance(small._network, CamPlusPlus if exact else QuantizedCamPlusPlus)
    assert relative_error(small(clips), plain(clips)) < (1e-4 if exact else 0.04)


@given(lengths=st.lists(st.integers(0, RATE), min_size=1, max_size=4))
def test_a_batch_equals_its_items_alone(small, lengths):
    clips = [SPEECH[length : 2 * length] for length in lengths]
    assert relative_error(small(clips), torch.cat([small([clip]) for clip in clips])) < 1e-4


def test_any_input_gives_a_finite_embedding_and_is_left_alone(small):
    click = torch.zeros(RATE).index_fill(0, torch.tensor(8000), 1)
    clips = [torch.zeros(0), SPEECH[:1], SPEECH[:800].double(), torch.zeros(RATE), click, SPEECH[::2].sign()]
    clips.append(SPEECH[:RATE].clone().requires_grad_())
    before = [clip.clone() for clip in clips]
    assert small(clips).isfinite().all()
    assert all(map(torch.equal, clips, before))
    assert small([]).shape == (0, 192)


def test_a_long_recording_is_the_mean_of_its_pieces(small, monkeypatch):
    assert PIECE_SAMPLES <= 60 * RATE
    monkeypatch.setattr(encoder_module, "PIECE_SAMPLES", RATE)
    long = SPEECH[: 2 * RATE + 100]
    expected = torch.stack([small(long.chunk(3)).mean(0), small([SPEECH[:RATE]])[0]])
    assert relative_error(small([long, SPEECH[:RATE]]), expected) < 1e-4


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
def test_a_gpu_takes_half_precision_batches_that_fit(file, installed, monkeypatch):
    clips = [clip_of(frames) for frames in (203, 17, 199, 150, 201, 3)]
    properties = SimpleNamespace(total_memory=1 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(Compute, "kernels", Kernels())
    front, shapes = CamPlusPlus._front, []

    def front_with_little_memory(network, x, absent):
        if len(x) * x.shape[3] > 500:
            raise torch.OutOfMemoryError
        shapes.append((len(x), x.dtype, x.device))
        return front(network, x, absent)

    monkeypatch.setattr(CamPlusPlus, "_front", front_with_little_memory)
    with PretendGPU():
        found = Encoder(file, Compute(GPU, "auto"))(clips)
        assert found.is_cpu
    assert {(torch.float16, GPU)} == {shape[1:] for shape in shapes}
    assert relative_error(found, plain(clips)) < 0.01


@needs_bytes
@pytest.mark.parametrize("fault", [lambda x: x[:2].ravel()[: 2 * x.shape[1]] * float("nan"), lambda x: 1 / 0])
def test_a_faulty_kernel_is_not_used(file, installed, monkeypatch, caplog, fault):
    monkeypatch.setattr(dense_blocks, "pool_statistics", fault)
    monkeypatch.setattr(Verdicts, "recall", lambda self, primitive, variant: primitive != "encoder")
    say_once.cache_clear()
    clips = [clip_of(50)]
    assert relative_error(Encoder(file, Compute(CPU, "auto"))(clips), plain(clips)) < 1e-4
    assert "using the slower torch encoder" in caplog.text


@pytest.mark.parametrize(("backend_name", "least_cosine"), [("torch", 0.9999), ("auto", 0.998)])
def test_the_publishers_embeddings(encoder, data, backend_name, least_cosine):
    reference = json.loads((data / "encoder-reference.json").read_text())
    clips = [torch.from_numpy(soxr.resample(*soundfile.read(data / name, dtype="float32"), RATE)) for name in reference]
    found = installed_encoder(Compute.choose(backend=backend_name))(clips)
    assert torch.cosine_similarity(found, torch.tensor(list(reference.values()))).min() > least_cosine


def test_the_real_network_keeps_its_precision_on_awkward_audio(encoder, data):
    speech = torch.from_numpy(soundfile.read(min(data.glob("speechocean/test/*/*.flac")), dtype="float32")[0])[:RATE]
    with_silence = torch.cat([torch.zeros(RATE // 2), speech])
    clips = [with_silence, speech.sign(), speech * 1e-3, torch.sin(0.2 * torch.arange(RATE)), speech[-800:]]
    compute = Compute(CPU, "torch")
    expected = installed_encoder(compute)(clips)
    half = CamPlusPlus(fold(weights.read(weights.weights_file(), CPU), torch.float16))
    for found in (installed_encoder(Compute(CPU, "auto"))(clips), half(Filterbank(compute)(clips))):
        assert torch.cosine_similarity(found, expected).min() > 0.99
