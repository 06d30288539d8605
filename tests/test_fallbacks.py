"""Whatever the machine, the fastest path that works is taken, with one line that says why."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import torchvq
from support import random
from torchvq import TorchVQError
from torchvq.core import memory
from torchvq.core.ragged import Ragged
from torchvq.kernels import Compute, Kernels, choice, choose_kernels, guard, reference
from torchvq.kernels.cpu.backend import CpuKernels
from torchvq.kernels.examples import EXAMPLES, TOLERANCE, Inputs, error_of
from torchvq.kernels.guard import GuardedKernels
from torchvq.kernels.precision import Origin

CPU, GPU = torch.device("cpu"), torch.device("cuda")
ROWS, CODEBOOKS = random(0, 40, 12), random(1, 3, 16, 12)
DISTANCES = torch.cdist(ROWS.double(), CODEBOOKS.double()).amin(2).T.float()
NO_CODE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def said(caplog):
    """The lines that a process of its own would have printed."""
    guard.say_once.cache_clear()
    yield lambda: [line for line in caplog.messages if not line.startswith("compiling")]
    guard.say_once.cache_clear()


@pytest.fixture
def card(monkeypatch):
    """A machine that has all that Triton needs."""
    card = SimpleNamespace(name="NVIDIA A10", major=8, minor=6, total_memory=1 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(choice, "find_spec", lambda name: True)
    monkeypatch.setattr(choice.Path, "exists", lambda path: True)
    monkeypatch.setenv("CC", "cc")
    return card


def test_a_supported_gpu_gets_triton_in_silence(card, said):
    pytest.importorskip("triton")
    assert choose_kernels.__wrapped__(GPU).name == "triton" and not said()


MACHINES = {
    "Tesla T4 has 7.5": lambda patch, card: vars(card).update(name="Tesla T4", major=7, minor=5),
    "ROCm": lambda patch, card: patch.setattr(torch.version, "hip", "7.1"),
    "Triton is not installed": lambda patch, card: patch.setattr(choice, "find_spec", lambda name: None),
    "Triton fails to load": lambda patch, card: patch.setitem(sys.modules, "torchvq.kernels.cuda.backend", None),
    "C compiler": lambda patch, card: (patch.delenv("CC"), patch.setenv("PATH", "")),
    "Python.h": lambda patch, card: patch.setattr(choice.Path, "exists", lambda path: path.name != "Python.h"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
@pytest.mark.parametrize("reason", MACHINES)
def test_a_gpu_that_triton_cannot_serve_keeps_the_reference(card, said, monkeypatch, reason):
    MACHINES[reason](monkeypatch, card)
    assert [choose_kernels.__wrapped__(GPU).name for _ in range(2)] == ["torch", "torch"]
    assert len(said()) == 1 and reason in said()[0]


def test_a_broken_numba_leaves_the_reference(said, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvq.kernels.cpu.backend", None)
    assert_close(distances(choose_kernels.__wrapped__(CPU)), DISTANCES)
    assert len(said()) == 1 and "Numba" in said()[0]


def test_a_gpu_that_torch_has_no_code_for_is_left_unless_it_was_named(said, monkeypatch, recwarn):
    def no_code(*shape, device):
        warnings.warn("GTX 1080 is not compatible\nwith this installation", stacklevel=1)
        raise RuntimeError(f"{NO_CODE}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_code)
    assert Compute.choose().device == Compute.choose("auto", "torch").device == CPU
    assert len(said()) == 1 and NO_CODE in said()[0] and "\n" not in said()[0] and not recwarn
    for name in ("cuda", "cuda:0"):
        with pytest.raises(TorchVQError, match=f"device={name}: .*no kernel image.*use device=cpu"):
            Compute.choose(name)


class Spied(CpuKernels):
    """The real kernels, but for what `fault` does to distances."""

    def __init__(self, folder, fault=lambda rows, found: found, machine="this one"):
        self.folder, self.fault, self.machine, self.calls = folder, fault, machine, 0

    def cache_folder(self):
        return self.folder

    def compiled_for(self, device):
        return self.machine

    def distances(self, rows, *arguments):
        self.calls += 1
        return self.fault(rows, super().distances(rows, *arguments))


def distances(kernels, rows=ROWS):
    return kernels.distances(rows, None, CODEBOOKS, Origin.of(CODEBOOKS))


def calls_in_a_new_process(fused):
    assert_close(distances(GuardedKernels(CPU, fused)), DISTANCES)
    return fused.calls


def test_a_kernel_is_checked_once_for_each_machine_and_version(tmp_path, said, caplog, monkeypatch):
    with_check = calls_in_a_new_process(Spied(tmp_path))
    assert with_check > 1 and "compiling" in caplog.text
    guard.say_once.cache_clear()
    caplog.clear()
    assert calls_in_a_new_process(Spied(tmp_path)) == 1 and not caplog.text
    assert calls_in_a_new_process(Spied(tmp_path, machine="another")) == with_check
    monkeypatch.setattr("torchvq.kernels.verdicts.digest_of_sources", lambda *modules: "after a pull")
    assert calls_in_a_new_process(Spied(tmp_path)) == with_check and not said()


def test_verdicts_that_cannot_be_kept_or_read_are_made_again(tmp_path, said):
    with_check = calls_in_a_new_process(Spied(tmp_path))
    (verdict,) = tmp_path.glob("*/*")
    verdict.write_bytes(b"\xff")
    for folder in (None, verdict / "not a folder", tmp_path):
        assert calls_in_a_new_process(Spied(folder)) == with_check and not said()


@pytest.mark.parametrize(
    "fault",
    [lambda rows, found: found * 1.001, lambda rows, found: found * torch.nan, lambda rows, found: found.roll(1, 1)],
)
def test_a_kernel_that_returns_wrong_numbers_is_never_used(tmp_path, said, fault):
    calls_in_a_new_process(Spied(tmp_path, fault))
    assert calls_in_a_new_process(Spied(tmp_path, fault)) == 0
    assert len(said()) == 1 and "distances" in said()[0] and "wrong" in said()[0]


@pytest.mark.parametrize("fails_on", [lambda rows: True, lambda rows: rows is ROWS], ids=["compiling", "launching"])
def test_a_kernel_that_fails_is_left_for_this_process_only(tmp_path, said, fails_on):
    def fail(rows, found):
        if fails_on(rows):
            raise RuntimeError("out of resource: shared memory\nand a long report")
        return found

    kernels = GuardedKernels(CPU, fused := Spied(tmp_path, fail))
    assert_close(distances(kernels), DISTANCES)
    attempts = fused.calls
    assert_close(distances(kernels), DISTANCES)
    assert fused.calls == attempts
    assert len(said()) == 1 and "shared memory" in said()[0] and "\n" not in said()[0]
    assert calls_in_a_new_process(Spied(tmp_path)) > 0


def test_a_kernel_that_crashed_the_gpu_is_not_tried_by_the_next_process(tmp_path, said):
    def crash(rows, found):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    calls_in_a_new_process(Spied(tmp_path, crash))
    assert calls_in_a_new_process(Spied(tmp_path, crash)) == 0


def test_bad_input_costs_no_kernel_its_trust(tmp_path, said):
    kernels = GuardedKernels(CPU, fused := Spied(tmp_path))
    with pytest.raises(TorchVQError, match="finite"):
        distances(kernels, ROWS * torch.nan)
    with pytest.raises(AttributeError):
        distances(kernels, "no tensor")
    before = fused.calls
    distances(kernels)
    assert fused.calls == before + 1 and not said()


def test_running_out_of_memory_retries_in_smaller_chunks(said, monkeypatch):
    """A step that failed half way must leave nothing moved."""
    frames = [random(u, 300 >> u, 12) for u in range(3)]
    expected = torchvq.lbg(frames, 16, backend="torch")
    whole, nearest, failures = memory.workspace(CPU), reference._nearest, []

    def short_of_memory(x, c):
        if x.shape[1] < 100 and memory.workspace(CPU) > whole // 10:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return nearest(x, c)

    monkeypatch.setattr(reference, "_nearest", short_of_memory)
    assert_close(torchvq.lbg(frames, 16, backend="torch"), expected)
    assert failures and memory.workspace(CPU) == whole and not said()


def test_a_gpu_with_no_room_at_all_is_one_line(tmp_path, said):
    def full(rows, found):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")

    with pytest.raises(TorchVQError, match=r"^the GPU is out of memory.*device=cpu$"):
        distances(GuardedKernels(CPU, Spied(tmp_path, full)))
    assert calls_in_a_new_process(Spied(tmp_path)) > 0 and not said()


def test_every_primitive_has_an_example():
    public = {name for name, value in vars(Kernels).items() if callable(value) and not name.startswith("_")}
    assert public - {"best_distances", "search_repays"} == set(EXAMPLES)


@pytest.fixture(params=["numba", "triton"])
def fused(request):
    if request.param == "numba":
        return CpuKernels(), CPU
    pytest.importorskip("triton")
    from torchvq.kernels.cuda.backend import CudaKernels

    return CudaKernels(), GPU if torch.cuda.is_available() else CPU


@pytest.mark.parametrize(
    ("primitive", "variant"),
    [
        ("distances", (1, 1)),
        ("distances", (20, 17, True)),
        ("search", (16, 1)),
        ("log_sum_exp", (1, 130)),
        ("forward", (1,)),
        ("lloyd_steps", (1,)),
        ("lloyd_steps", (54,)),
        ("log_powers", (40, 2, 1)),
        ("lpc", (40, 3)),
    ],
)
def test_right_kernels_pass_their_check_with_room_to_spare(fused, primitive, variant):
    assert error_of(*fused, primitive, variant) < TOLERANCE / 10


class Strided(Inputs):
    """The same values, with their axes in reverse order and a gap after each."""

    def normal(self, *shape):
        values, backwards = super().normal(*shape), range(len(shape) - 1, -1, -1)
        return values.new_zeros(*shape[::-1], 2)[..., 0].permute(*backwards).copy_(values)

    def frames(self, *shape):
        frames = super().frames(*shape)
        return Ragged(frames.rows, frames.offsets.repeat_interleave(2)[::2])


@pytest.mark.filterwarnings("ignore:.*non-contiguous")
@pytest.mark.parametrize("primitive", EXAMPLES)
def test_strides_change_no_result_and_a_call_is_checked_at_its_own_sizes(fused, primitive, monkeypatch):
    kernels, device = fused
    variants, run = set(), getattr(kernels, primitive)

    def spy(*arguments):
        if primitive in kernels.primitives:
            variants.add(kernels.variant(primitive, *arguments))
        return run(*arguments)

    monkeypatch.setattr(kernels, primitive, spy)
    expected = EXAMPLES[primitive](Inputs(device, [20, 3]))(Kernels())
    assert_close(list(EXAMPLES[primitive](Strided(device, [20, 3]))(kernels)), list(expected), rtol=1e-4, atol=1e-4)
    assert all(variant == EXAMPLES[primitive].__defaults__[: len(variant)] for variant in variants)


def test_a_change_to_an_imported_constant_compiles_a_kernel_again(tmp_path):
    shutil.copytree(Path(torchvq.__file__).parent, tmp_path / "torchvq", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "torchvq/kernels/__init__.py").write_text("")  # So that torch need not load.
    (tmp_path / "torchvq/kernels/cpu/trial.py").write_text(
        "from torchvq.core.jit import compiled\nfrom torchvq.kernels.number import NUMBER\n"
        "@compiled\ndef number():\n    return NUMBER\n"
    )
    script = "from torchvq.kernels.cpu.trial import number; print(number(), len(number.stats.cache_hits))"

    def result_and_hits(number):
        (tmp_path / "torchvq/kernels/number.py").write_text(f"NUMBER = {number}")
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment).split()

    assert [result_and_hits(number) for number in (1, 1, 2)] == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]
