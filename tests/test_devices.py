"""Every command keeps CPU and GPU tensors apart. The GPU is a pretend one, with the reference kernels."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
import torch

import torchvq
from pretend_gpu import GPU, PretendGPU
from support import metrics_of, record_speakers
from torchvq import Gallery, kernels
from torchvq.corpora.synthetic import RATE, speak
from torchvq.models import TRAINERS

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")


@pytest.fixture(autouse=True)
def pretend_gpu(monkeypatch):
    properties = SimpleNamespace(name="a pretend GPU", major=8, minor=0, total_memory=1 << 28)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(kernels.choice, "find_spec", lambda name: None)
    with PretendGPU():
        yield
    kernels.choose_kernels.cache_clear()


def test_the_pretend_gpu_refuses_what_cuda_does():
    here, there = torch.arange(3), torch.arange(3, device=GPU)
    for mistake in (lambda: here + there[:], lambda: here[there], there.numpy, lambda: there.index_select(0, here)):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert (there[here] * here[1]).device == here.to(there).device == GPU != there.cpu().device


@pytest.mark.parametrize(
    "settings",
    [
        "model=lbg model.distance=mahalanobis",
        "model=kmeans model.distance=cityblock",
        "model=kmeans model.start=random model.distance=weighted",
        "model=gmm",
        "model=hmm model.iterations=2",
        "model=hmm model.iterations=2 model.emissions=discrete",
        "model=voiceprint",
    ],
)
def test_training_and_evaluation(command, settings):
    command("train", *settings.split(), "device=cuda", "data.speakers=4", "codebook=12", "run=run").succeeded()
    command("evaluate", "device=cuda", "run=run", "strangers=1").succeeded()
    assert metrics_of("run")["device"] == "cuda" and metrics_of("run")["accuracy"] > 0.5


@pytest.mark.parametrize("study", ["fusion widths=[12]", "classifiers rates=[] gmm.iterations=1 hmm.iterations=1"])
def test_the_studies(command, study):
    report = command("study", *study.split(), "sizes=[4]", "data.speakers=2", "device=cuda").succeeded().out
    assert "pretend" in report


@pytest.mark.parametrize("model", [name for name in TRAINERS if name != "hmm"])  # Slow, frame by frame.
def test_the_verbs_of_a_gallery(tmp_path, model):
    gallery = Gallery(tmp_path / "gallery", model=model, codebook=8, device="cuda")
    gallery.enroll(record_speakers(tmp_path / "voices", ["al", "bo", "cy"], range(2)))
    gallery.enroll(soxr.resample(speak(0, 3, 0, 4.0), RATE, 8000), "di", rate=8000)
    gallery.remove("cy")
    gallery = Gallery(tmp_path / "gallery", device="cuda")
    clip, _ = soundfile.read(tmp_path / "voices/al/0.wav")
    soundfile.write(tmp_path / "voices/al/narrow.wav", soxr.resample(clip, RATE, 8000), 8000)
    assert [answer.candidates[0].speaker for answer in gallery.identify_all(tmp_path / "voices/al")] == ["al"] * 3
    assert gallery.verify("al", torch.tensor(clip, device=GPU), rate=RATE).score > 0
    assert "al" in {turn.speaker for turn in gallery.timeline(np.pad(clip, RATE), rate=RATE)}


def test_the_selftest_of_a_gpu_without_triton(command, monkeypatch):
    monkeypatch.setattr("torchvq.evaluation.selftest.GALLERIES", [("paper", "lbg")])
    report = command("selftest", "--device", "cuda").succeeded().out
    assert "a pretend GPU" in report and "because Triton is not installed" in report


def test_the_neural_recipe(command, tiny_encoder):
    voices = record_speakers(Path("voices"), ["al", "bo", "cy"], range(2))
    clips = [voices / "al/0.wav", voices / "bo/0.wav"]
    command("train", "recipe=neural", "data=folder", "data.root=voices", "device=cuda", "run=run").succeeded()
    command("evaluate", "device=cuda", "run=run", "strangers=1", "degrade=room").succeeded()
    Path("trials.txt").write_text("1 al/0.wav al/1.wav\n0 al/0.wav bo/1.wav\n")
    command("evaluate", "device=cuda", "run=run", "trials=trials.txt", "data.root=voices").succeeded()

    gallery = Gallery("run", device="cuda")
    gallery.enroll(voices / "bo", "twin")  # A close call, for the second opinion.
    gallery.remove("cy")
    narrow = {"array": soxr.resample(soundfile.read(clips[0])[0], RATE, 8000), "sampling_rate": 8000}
    for clip in (*clips, narrow):
        expected = Gallery("run", device="cpu", backend="torch").identify(clip).candidates[0].score
        assert gallery.identify(clip).candidates[0].score == pytest.approx(expected, abs=0.2)
    assert gallery.timeline(clips[0]) and torchvq.diarize(clips[0], device="cuda")
    gallery.rename("twin", "bo", merge=True)
    assert torchvq.embed(clips, device="cuda").device.type == "cpu"
    assert torchvq.compare(clips[0], clips[0], device="cuda")
