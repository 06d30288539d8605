"""Whole commands, with start-up, from files to answers. Resemblyzer is timed if the Python in PEERS_PYTHON has it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
from harness import fastest

from torchvq import Gallery
from torchvq.models.encoder.weights import is_installed

PEERS = Path(__file__).with_name("peers.py")
REPEATS = 3  # From files to answers, the best of this many counts, for torchvq and peers alike.
# Prints a command's peak memory. A small parent is needed, as a child's peak starts at its parent's size.
MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def timed(folder, *commands, **environment):
    """Seconds in all, and the highest peak of memory."""
    start, peaks = time.perf_counter(), []
    for command in commands:
        options = {"cwd": folder, "env": os.environ | environment, "stderr": subprocess.DEVNULL}
        peaks.append(int(subprocess.check_output([sys.executable, "-c", MEASURED, *map(str, command)], **options)))
    return time.perf_counter() - start, max(peaks)


def run(table, data):
    ours, device = [sys.executable, "-m", "torchvq"], str(table.device)
    with tempfile.TemporaryDirectory() as folder:

        def row(work, shape, commands, target="", with_reference=False, **environment):
            commands = [[*ours, *command] for command in commands]
            seconds, memory = timed(folder, *commands, **environment)
            plain = timed(folder, *([*command, "backend=torch"] for command in commands))[0] if with_reference else None
            table.add(work, shape, seconds, {}, target, memory, reference=plain)

        settings = [f"device={device}", "cache.gigabytes=0"]
        compiled = {"NUMBA_CACHE_DIR": f"{folder}/numba", "TRITON_CACHE_DIR": f"{folder}/triton"}
        row("train", "defaults, compiling the kernels", [["train", *settings]], with_reference=True, **compiled)
        row("train", "defaults", [["train", *settings]], target="15 s", with_reference=True, **compiled)
        large = [["train", "data.speakers=630", "codebook=1024", *settings], ["evaluate", *settings]]
        row("train and evaluate", "630 x 12 x 1024, synthetic", large, target="3 GB", with_reference=True)
        row(
            "study fusion",
            "630 synthetic speakers",
            [["study", "fusion", "data.speakers=630", "data.join=3", f"device={device}"]],
        )
        if not data:
            return
        corpus, peers = (data / "speechocean").absolute(), {}
        for name in ("scikit-learn", "resemblyzer"):
            command = [os.environ.get("PEERS_PYTHON", sys.executable), PEERS, name, corpus]
            with suppress(subprocess.CalledProcessError):
                peers[name] = min(timed(folder, command)[0] for _ in range(REPEATS))  # Their first run compiles too.
                table.add(f"{name}, for comparison", "speechocean", peers[name], {})

        for recipe in ["classic", "neural"][: 1 + is_installed()]:
            gallery_rows(table, folder, corpus, recipe, peers)


def gallery_rows(table, folder, corpus, recipe, peers):
    ours, device, shape = [sys.executable, "-m", "torchvq"], str(table.device), f"speechocean, {recipe}"

    def both_verbs(gallery, **environment):
        verbs = [["enroll", gallery, corpus / "enroll", "--recipe", recipe], ["identify", gallery, corpus / "test"]]
        return timed(folder, *([*ours, *verb, "--device", device] for verb in verbs), **environment)

    seconds, memory = both_verbs(recipe, NUMBA_CACHE_DIR=f"{folder}/fresh {recipe}")
    table.add("enroll, then identify", f"{shape}, compiling the kernels", seconds, peers, "", memory)
    seconds, memory = min(both_verbs(f"{recipe} {turn}") for turn in range(REPEATS))
    table.add("enroll, then identify", shape, seconds, peers, "2x", memory)

    tests = sorted(corpus.glob("test/*/*"))
    torch_seconds = min(timed(folder, [sys.executable, "-c", "import torch"])[0] for _ in range(REPEATS))
    one_file = [*ours, "identify", recipe, tests[0], "--device", device]
    seconds, memory = min(timed(folder, one_file) for _ in range(REPEATS))
    table.add("identify one file", shape, seconds, {"import torch": torch_seconds}, "1 s more", memory)
    speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in tests[:24]])
    gallery = Gallery(Path(folder, recipe), device=device)
    seconds = fastest(lambda: gallery.identify(speech[:64_000], rate=16_000), table.device)[1]
    table.add("Gallery.identify", f"{shape}, 4 s", seconds, {}, "20 ms")
    soundfile.write(Path(folder, "hour.flac"), np.resize(speech, 3600 * 16_000), 16_000)
    seconds, memory = timed(folder, [*ours, "timeline", recipe, "hour.flac", "--device", device])
    table.add("timeline", f"{shape}, 1 hour", seconds, {}, "60 s, 1.5 GB", memory)
