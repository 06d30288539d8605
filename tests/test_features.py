import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import torchvq
from support import random, record
from torchvq.audio import AudioFile
from torchvq.core.torchaudio_import import torchaudio
from torchvq.corpora.synthetic import speak
from torchvq.features import extraction
from torchvq.features.base import FEATURES
from torchvq.features.cache import FeatureCache
from torchvq.features.cepstral import CepstralSettings
from torchvq.features.extraction import Extractor, plan_batches
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES

CPU = Compute.choose("cpu")


def voice(take=0, seconds=1.0):
    return torch.from_numpy(speak(0, 0, take, seconds))


@pytest.mark.parametrize(("rate", "width", "filters"), [(8000, 12, 19), (8000, 11, 19), (16000, 30, 48)])
def test_mfcc_agrees_with_torchaudio(rate, width, filters):
    waveform = 1000 * voice()  # Loud, so that torchaudio's offset inside the log does not count.
    frames = {"n_fft": rate * 30 // 1000, "hop_length": rate // 50, "center": False, "n_mels": filters}
    window = {"window_fn": torch.hamming_window, "wkwargs": {"periodic": False}}
    oracle = torchaudio.transforms.MFCC(rate, width + 1, log_mels=True, melkwargs=frames | window)
    assert_close(torchvq.MFCC(rate, width, filters)(waveform), oracle(waveform)[1:], rtol=0, atol=2e-3)


@pytest.mark.parametrize("backend_name", ["auto", "torch"])
@pytest.mark.parametrize("order", [1, 12, 30])
def test_lpc_agrees_with_scipy(order, backend_name):
    waveform = voice()
    ours = torchvq.LPC(order=order, backend=backend_name)(waveform).T
    assert len(ours) == (len(waveform) - 240) // 160 + 1
    for t, predictor in enumerate(ours):
        frame = waveform[160 * t : 160 * t + 240].double().numpy() * np.hamming(240)
        lags = np.correlate(frame, frame, "full")[239:]
        np.testing.assert_allclose(predictor, scipy.linalg.solve_toeplitz(lags[:order], lags[1 : order + 1]), atol=1e-4)


def test_lpc_is_the_predictor_of_a_known_process():
    waveform = torch.from_numpy(scipy.signal.lfilter([1], [1, -1.2, 0.5], random(0, 80_000).numpy()))
    assert_close(torchvq.LPC(order=2, frame_ms=200)(waveform).mean(1), torch.tensor([1.2, -0.5]), rtol=0, atol=0.02)


@pytest.mark.parametrize("module", [torchvq.MFCC, torchvq.LPC])
def test_modules_take_any_leading_shape(module):
    waveforms = random(0, 2, 3, 4000) * torch.logspace(-2, 2, 3)[:, None]
    together = module()(waveforms)
    assert together.shape == (2, 3, 12, 24) and not together.requires_grad
    assert_close(together[1, 0], module()(waveforms[1, 0]), rtol=0, atol=1e-4)
    assert module()(torch.zeros(2, 100)).shape == (2, 12, 0)


def test_mfcc_gives_the_gradient_that_finite_differences_give():
    assert torch.autograd.gradcheck(torchvq.MFCC().double(), random(0, 2, 400).double().requires_grad_())
    waveforms = torch.stack([voice(), torch.zeros(len(voice()))]).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        features = torchvq.MFCC()(waveforms)
    assert_close(features, torchvq.MFCC()(waveforms.detach()), rtol=0, atol=1e-3)
    features.square().sum().backward()
    assert waveforms.grad.isfinite().all() and waveforms.grad[0].any()


def test_lpc_says_that_it_gives_no_gradient():
    with pytest.warns(UserWarning, match="LPC gives no gradient"):
        assert not torchvq.LPC()(voice().requires_grad_()).requires_grad


@pytest.mark.parametrize("module", [torchvq.MFCC(), torchvq.LPC(order=4)], ids=["mfcc", "lpc"])
def test_modules_export_for_any_batch_and_length(module):
    free = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    exported = torch.export.export(module, (random(0, 2, 4000),), dynamic_shapes=[free]).module()
    assert_close(exported(random(1, 3, 5555)), module(random(1, 3, 5555)), rtol=0, atol=1e-4)


def test_mfcc_compiles_to_one_graph_with_its_gradient():
    module = torchvq.MFCC()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    waveform = voice().requires_grad_()
    assert_close(compiled(voice()), module(voice()), rtol=0, atol=1e-3)
    assert_close(*(torch.autograd.grad(function(waveform).sum(), waveform) for function in (compiled, module)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: torchvq.MFCC(n_mfcc=20), "^n_mfcc=20 .* set n_mels to 21"),
        (lambda: torchvq.MFCC(n_mfcc=0), "^n_mfcc=0"),
        (lambda: torchvq.MFCC(n_mels=200), "^n_mels=200"),
        (lambda: torchvq.LPC(order=0), "^order=0"),
        (lambda: CepstralSettings(width=20).build(CPU), "^feature.width=20 .* set feature.filters to 21"),
    ],
)
def test_a_refusal_names_what_the_user_typed(build, message):
    with pytest.raises(torchvq.TorchVQError, match=message):
        build()


@pytest.mark.parametrize("module", [torchvq.MFCC, torchvq.LPC])
def test_tones_constants_and_zeros_stay_finite(module):
    tone = torch.sin(2 * torch.pi * 440 * torch.arange(8000) / 8000)
    assert module()(torch.stack([tone, torch.ones(8000), torch.zeros(8000), 1e-30 * tone])).abs().max() < 1e4


@pytest.mark.parametrize("module", [torchvq.MFCC, torchvq.LPC])
@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
def test_large_strided_batches_in_inference_mode_agree_with_float64(module, rate):
    with torch.inference_mode():
        waveforms = random(0, 3 * rate, 20).T[::2]
        expected = module(rate, backend="torch").double()(waveforms)
        assert_close(module(rate)(waveforms).double(), expected, rtol=0, atol=1e-4)
        assert_close(module(rate).double()(waveforms), expected)


@pytest.mark.parametrize("module", [torchvq.MFCC, torchvq.LPC])
def test_a_nan_spoils_no_other_frame(module):
    waveform = voice()
    clean, waveform[1700] = module()(waveform), torch.nan
    assert (module()(waveform) != clean).any(0).nonzero().tolist() == [[10]]


@pytest.mark.parametrize("rate", [8000, 192_000])
def test_autocast_and_the_default_device_change_nothing(rate):
    module, waveform = torchvq.MFCC(rate), 30_000 * random(0, rate // 4)
    with torch.autocast("cpu", torch.float16), torch.device("meta"):
        found = module(waveform)
    assert torch.equal(found, module(waveform))


def test_a_thread_that_outlives_the_main_one_gets_features():
    script = """import threading, torch, torchvq
torch.set_num_threads(2)
module, waveforms = torchvq.MFCC(), torch.randn(16, 80_000)
early = module(waveforms)
threading.Thread(target=lambda: (threading.main_thread().join(), print(module(waveforms).equal(early)))).start()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_feature_sets_share_the_frames_that_the_silence_rule_keeps():
    waveform = voice(seconds=2)
    energy = waveform.double().unfold(0, 240, 160).square().sum(1)
    kept = energy >= 0.12 * energy.mean()
    assert 0.2 < kept.double().mean() < 0.95
    mfcc, lpc = torchvq.MFCC()(waveform).T[kept], torchvq.LPC()(waveform).T[kept]
    expected = {"mfcc": mfcc, "lpc": lpc, "mfcc_plus_lpc": mfcc + lpc, "mfcc_minus_lpc": mfcc - lpc}
    for name, frames in expected.items():
        assert_close(FEATURES[name].build(CPU)([waveform]).rows, frames, rtol=0, atol=1e-4)


@given(st.lists(st.integers(0, 6000), min_size=1, max_size=4), st.sampled_from(list(FEATURES)))
def test_a_batch_equals_its_items_alone(lengths, name):
    frontend = FEATURES[name].build(CPU)
    waveforms = [voice(take)[:length] * 10.0**-take for take, length in enumerate(lengths)]
    for waveform, together in zip(waveforms, frontend(waveforms), strict=True):
        assert_close(together, frontend([waveform]).rows, rtol=0, atol=1e-4)


def extract(paths, cache, **settings):
    system = replace(RECIPES["paper"], feature=CepstralSettings(**settings)).build(CPU)
    extractor, sources = Extractor(system, cache=cache), [AudioFile(path) for path in paths]
    plan = plan_batches([[source] for source in sources])
    batches = [extractor(sources[span]).features.streams["frames"].rows for span in plan]
    return torch.cat(batches), "decoding" in extractor.stopwatch.seconds


def test_cache_is_reused_but_never_stale(tmp_path):
    cache, path = FeatureCache(tmp_path / "cache", 10**8), record(tmp_path / "a.wav", 0, 0)
    first, decoded = extract([path], cache)
    again, decoded_again = extract([path], cache)
    assert decoded and not decoded_again and torch.equal(first, again)
    assert extract([path], cache, width=11)[0].shape[1] == 11

    before = path.stat()
    os.utime(record(path, 1, 0), ns=(before.st_atime_ns, before.st_mtime_ns))  # The same size and time.
    assert torch.equal(extract([path], cache)[0], extract([path], None)[0])

    for entry in cache.folder.iterdir():
        assert entry.stat().st_mode & 0o077 == 0
        entry.write_bytes(entry.read_bytes()[:-40] + bytes(range(40)))
    assert torch.equal(extract([path], cache)[0], extract([path], None)[0])


def test_small_batches_give_the_same_frames_and_the_cache_stays_bounded(tmp_path, monkeypatch):
    paths = [record(tmp_path / f"{take}.wav", 0, take) for take in range(8)]
    whole, _ = extract(paths, None)
    monkeypatch.setattr(extraction, "BATCH_BYTES", 1)
    assert_close(extract(paths, FeatureCache(tmp_path / "cache", 15_000))[0], whole, rtol=0, atol=1e-4)
    assert 0 < sum(entry.stat().st_size for entry in (tmp_path / "cache").iterdir()) <= 15_000
