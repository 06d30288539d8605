import pytest
import torch

from tiny_encoder import tiny_encoder, tiny_encoder_folder  # noqa: F401
from torchvq.evaluation import selftest
from torchvq.kernels.cpu.backend import CpuKernels
from torchvq.kernels.examples import EXAMPLES
from torchvq.models.encoder import choice


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(selftest, "TIMED_SECONDS", 0)
    monkeypatch.setitem(selftest.TIMED_SPEAKERS, "cpu", 3)


def rows_of(output, result):
    return [line[:20].strip() for line in output.splitlines() if line[49:].startswith(result)]


def test_this_machine_passes(command):
    report = command("selftest").succeeded().out
    assert rows_of(report, "ok") == [*EXAMPLES, "gallery: classic", "gallery: lbg", "gallery: gmm", "gallery: hmm"]
    assert f"torch {torch.__version__}" in report and "All passed" in report


def test_wrong_numbers_and_failures_are_each_reported(command, monkeypatch):
    class Faulty(CpuKernels):
        def lpc(self, frames, order):
            return super().lpc(frames, order) * 1.001

        def viterbi(self, *arguments):
            raise RuntimeError("cannot launch")

    monkeypatch.setattr(selftest, "fused_kernels", lambda device: Faulty())
    monkeypatch.setattr(selftest, "GALLERIES", ())
    status, report, _ = command("selftest", "--device", "cpu")
    assert status == 1 and rows_of(report, "FAILED") == ["viterbi", "lpc"] and "cannot launch" in report


@pytest.mark.usefixtures("tiny_encoder")
def test_an_installed_encoder_is_checked(command, monkeypatch):
    monkeypatch.setattr(selftest, "EXAMPLES", {})
    monkeypatch.setattr(selftest, "GALLERIES", ())
    assert rows_of(command("selftest").succeeded().out, "ok") == ["encoder"]
    monkeypatch.setattr(choice, "lower_precision", lambda *arguments: lambda clips: clips.rows.new_ones(2, 192))
    assert rows_of(command("selftest").out, "FAILED") == ["encoder"]


def test_a_missing_gpu_is_not_swapped_for_the_cpu(command):
    command("selftest", "--device", "cuda:99").refused("cuda:99")
