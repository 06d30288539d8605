import pytest
import torch

from torchvq.evaluation import selftest
from torchvq.kernels.cpu.backend import CpuKernels
from torchvq.kernels.examples import EXAMPLES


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


def test_a_missing_gpu_is_not_swapped_for_the_cpu(command):
    command("selftest", "--device", "cuda:99").refused("cuda:99")
