"""Timing side by side, and the table that every suite adds rows to."""

import platform
import re
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from torchvq.kernels import Kernels, choose_kernels
from torchvq.output.terminal import duration

HEADER = ["work", "shape", "torchvq", "fastest peer", "its time", "ratio", "target", "over the reference"]
HEADER += ["memory", "share of peak", "time in kernels"]


def finish(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def fastest(run, device, seconds=0.6):
    """The result of one untimed call, and the least time of those that fit in `seconds` (at least two)."""
    result, times = run(), []
    while len(times) < 2 or sum(times) < seconds:
        finish(device)
        start = time.perf_counter()
        run()
        finish(device)
        times.append(time.perf_counter() - start)
    return result, min(times)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def extra_memory(run, device):
    """Bytes that one call needs beyond what the process already holds. On the CPU this needs Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if platform.system() != "Linux":
        return None
    import ctypes

    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would hide the call's needs.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    run()
    return max(0, _status("VmHWM") - before)


def profile(run, device, seconds=0.2):
    """The share of the time that each primitive takes. The rest is Python and plain torch."""
    kernels, spent, inside = choose_kernels(device, "auto"), Counter(), []

    def timed(name, primitive, *arguments, **options):
        if threading.current_thread() is not threading.main_thread():  # The caller's share stands for the pool's.
            return primitive(*arguments, **options)
        finish(device)
        inside.append(time.perf_counter())
        result = primitive(*arguments, **options)
        finish(device)
        elapsed = time.perf_counter() - inside.pop()
        spent[name] += elapsed
        inside[:] = [start + elapsed for start in inside]  # A primitive that called this one is not charged for it.
        return result

    names = [name for name, value in vars(Kernels).items() if callable(value) and not name.startswith("_")]
    with patch.multiple(kernels, **{name: partial(timed, name, getattr(kernels, name)) for name in names}):
        start = time.perf_counter()
        while not spent or time.perf_counter() - start < seconds:
            run()
        finish(device)
        total = time.perf_counter() - start
    return ", ".join(f"{name} {share / total:.0%}" for name, share in spent.most_common() if share > 0.02 * total)


class Table:
    def __init__(self, device):
        self.device, self.peak = device, _peak_rate(device)
        print(f"{_hardware(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}", end=", ")
        print(f"measured peak {2 * self.peak / 1e9:,.0f} GFLOP/s\n")
        print("| " + " | ".join(HEADER) + " |\n" + "| --- " * len(HEADER) + "|", flush=True)

    def compare(self, work, shape, ours, peers, agree, target="", multiply_adds=None, reference=None):
        """Time `ours(backend)` and each of `peers`, once `agree(our result, theirs)` has passed.

        A peer is a function, or a pair of a function and how many times its work ours does. So is `reference`,
        which by default is `ours("torch")`.
        """
        run = partial(ours, "auto")
        result, seconds = fastest(run, self.device)
        times = {}
        for name, peer in (peers | {"torch": reference or partial(ours, "torch")}).items():
            other, scale = peer if isinstance(peer, tuple) else (peer, 1)
            theirs, spent = fastest(other, self.device)
            assert agree(result, theirs), f"{work}, {shape}: torchvq and {name} disagree"
            times[name] = spent * scale
        plain, measured = times.pop("torch"), (extra_memory(run, self.device), multiply_adds)
        self.add(work, shape, seconds, times, target, *measured, plain, profile(run, self.device))

    def add(self, work, shape, seconds, peers, target="", memory=None, multiply_adds=None, reference=None, shares=""):
        name = min(peers, key=peers.get, default=None)
        against = [name, duration(peers[name]), f"{peers[name] / seconds:.1f}x"] if name else ["", "", ""]
        if name and target.endswith("x") and peers[name] / seconds < float(target[:-1]):
            target += ", missed"
        gain = f"{reference / seconds:.1f}x" + (", slower" if reference < seconds else "") if reference else ""
        megabytes = "" if memory is None else f"{memory / 1e6:,.0f} MB"
        share = f"{multiply_adds / seconds / self.peak:.0%}" if multiply_adds else ""
        cells = [work, shape, duration(seconds), *against, target, gain, megabytes, share, shares]
        print("| " + " | ".join(cells) + " |", flush=True)


def _hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor()


def _peak_rate(device):
    """Multiply-adds a second: of a float16 matrix product on a GPU, and of bare vector instructions on a CPU."""
    if device.type == "cuda":
        square = torch.randn(8192, 8192, dtype=torch.float16, device=device)
        return 8192**3 / fastest(lambda: square @ square, device)[1]
    import numpy as np
    from numba import njit

    from torchvq.core.threads import parallel_map
    from torchvq.kernels.cpu import simd

    width, repeats, threads = 128, 20_000, torch.get_num_threads()

    @njit(nogil=True)
    def spin(values):
        values, sums = values[(-np.int64(values.ctypes.data) & 63) // 4 :], simd.splat(0.0)
        for repeat in range(repeats):
            block = simd.products(values, 0, values, repeat & 7, width, values, 0, width)
            for i in range(simd.BLOCK):
                sums = simd.minimum(sums, block[i])
        return simd.total(sums)

    values = np.ones(2 * width * simd.LANES, np.float32)
    seconds = fastest(lambda: parallel_map(spin, [values] * threads), device)[1]
    return threads * repeats * width * simd.LANES * simd.BLOCK / seconds
