"""The library inside other people's programs: their settings change no result, and are left as they were."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import backends

import torchvq
from support import random, record, record_speakers
from torchvq.core.isolation import isolated
from torchvq.core.threads import all_torch_threads, parallel_map, thread_count

PRECISIONS = [backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn]
PRECISIONS += [backends.mkldnn.matmul, backends.mkldnn.conv]


def torch_state():
    precisions = [setting.fp32_precision for setting in PRECISIONS]
    defaults = (torch.get_default_dtype(), torch.get_default_device(), torch.is_autocast_enabled("cpu"))
    return precisions, defaults, torch.__config__.parallel_info()


@contextmanager
def setting(change, value, before):
    change(value)
    try:
        yield
    finally:
        change(before)


def precision(owner, value):
    return setting(lambda value: setattr(owner, "fp32_precision", value), value, "none")


@contextmanager
def older_precision(value):
    with precision(backends.cuda.matmul, "none"), precision(backends.mkldnn.matmul, "none"):  # noqa: SIM117
        with setting(torch.set_float32_matmul_precision, value, "highest"):
            yield


CALLERS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default device": lambda: setting(torch.set_default_device, "meta", None),
    "default dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "medium precision": lambda: older_precision("medium"),
    "TF32 everywhere": lambda: precision(backends, "tf32"),
    "TF32 on CUDA": lambda: precision(backends.cuda.matmul, "tf32"),
    "bfloat16 on the CPU": lambda: precision(backends.mkldnn.matmul, "bf16"),
}


@pytest.fixture
def three_threads():
    with setting(torch.set_num_threads, 3, torch.get_num_threads()):
        yield


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_callers_settings_change_no_result_and_are_kept(caller, backend):
    frames = list(random(0, 3, 200, 40))

    def results():
        codebooks = torchvq.kmeans(frames, 32, backend=backend)
        return codebooks, torchvq.distortion(frames, codebooks, backend=backend)

    untouched = torch_state()
    expected = results()
    with CALLERS[caller]():
        before = torch_state()
        found = results()
        with isolated():
            assert {backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision} <= {"ieee", "none"}
        assert torch_state() == before
    assert torch_state() == untouched
    assert all(map(torch.equal, found, expected))


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory):
    """Some voices, a recording that is not among them, and the answer of a program that changes no setting."""
    voices = record_speakers(tmp_path_factory.mktemp("voices"), ["al", "bo"], range(2))
    probe = record(tmp_path_factory.mktemp("probe") / "bo.wav", 1, 5)
    return voices, probe, enroll_and_identify(voices, probe)


def enroll_and_identify(voices, probe):
    gallery = torchvq.Gallery(recipe="classic")
    gallery.enroll(voices)
    return gallery.identify(probe), list(gallery.identify_all([probe]))


@pytest.mark.parametrize("caller", ["autocast", "default device", "default dtype", "medium precision"])
def test_a_callers_settings_change_no_answer_of_a_gallery(enrolled, caller):
    voices, probe, expected = enrolled
    with CALLERS[caller]():
        assert enroll_and_identify(voices, probe) == expected


def test_convolutions_on_a_gpu_leave_tf32_for_the_call_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    before = torch_state()
    with isolated():
        assert backends.cudnn.conv.fp32_precision == "ieee"
    assert torch_state() == before and backends.cudnn.allow_tf32


def test_precision_holds_until_the_last_of_overlapping_calls_ends():
    entered, may_leave = threading.Event(), threading.Event()

    @isolated()
    def outlast():
        entered.set()
        may_leave.wait(10)
        return torch.get_float32_matmul_precision()

    with older_precision("high"), ThreadPoolExecutor(1) as pool:
        with isolated():
            later = pool.submit(outlast)
            entered.wait(10)
        may_leave.set()
        assert later.result() == "highest"
        assert torch.get_float32_matmul_precision() == "high"


def test_torch_stays_on_one_thread_while_the_pool_keeps_its_width(three_threads):
    together = threading.Barrier(3, timeout=10)

    def task(_):
        together.wait()
        with all_torch_threads():
            return torch.get_num_threads(), thread_count()

    before = torch_state()
    with pytest.raises(KeyError), isolated(), isolated(), ThreadPoolExecutor(1) as callers_own:
        assert parallel_map(task, range(3)) == [(1, 3)] * 3
        assert callers_own.submit(torch.get_num_threads).result() == 3
        with all_torch_threads():
            assert torch.get_num_threads() == 3
        assert torch.get_num_threads() == 1
        raise KeyError
    assert torch_state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and counts threads in /proc")
def test_no_openmp_thread_starts_and_a_forked_child_of_one_who_started_them_answers():
    script = """import os, signal, torch
torch.set_num_threads(2)
from torchvq import distortion
from torchvq.core.isolation import isolated
threads = len(os.listdir("/proc/self/task"))
with isolated():
    square = torch.ones(600, 600)
    torch.fft.rfft(square @ square).abs().sum()
assert len(os.listdir("/proc/self/task")) == threads
origin = 0 * (square @ square)[None]
assert len(os.listdir("/proc/self/task")) > threads
if not os.fork():
    signal.alarm(60)
    print(float(distortion(square[None], origin, backend="torch").round()), flush=True)
    os._exit(0)
os.wait()"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == round(600 * 600**0.5)


def test_torchaudio_imports_beside_a_torch_for_another_cuda():
    script = """import torch
def refuse(path):
    raise RuntimeError("PyTorch and TorchAudio were compiled with different CUDA versions")
torch.ops.load_library = refuse
from torchvq.core.torchaudio_import import torchaudio
print(tuple(torchaudio.functional.create_dct(3, 5, "ortho").shape))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(5, 3)\n"
