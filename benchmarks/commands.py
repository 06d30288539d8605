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

        def both_verbs(gallery, **environment):
            verbs = [["enroll", gallery, corpus / "enroll"], ["identify", gallery, corpus / "test"]]
            return timed(folder, *([*ours, *verb, "--device", device] for verb in verbs), **environment)

        seconds, memory = both_verbs("voices", NUMBA_CACHE_DIR=f"{folder}/fresh")
        table.add("enroll, then identify", "speechocean, compiling the kernels", seconds, peers, "", memory)
        seconds, memory = min(both_verbs(f"voices {turn}") for turn in range(REPEATS))
        table.add("enroll, then identify", "speechocean", seconds, peers, "3x", memory)
        script = f"import torchvq; g = torchvq.Gallery(device='{device}'); g.enroll('{corpus}/enroll'); "
        script += f"[*g.identify_all('{corpus}/test')]"
        seconds, memory = min(timed(folder, [sys.executable, "-c", script]) for _ in range(REPEATS))
        table.add("the same in one Python script", "speechocean", seconds, peers, "3x", memory)

        tests = sorted(corpus.glob("test/*/*"))
        torch_seconds = min(timed(folder, [sys.executable, "-c", "import torch"])[0] for _ in range(5))
        seconds, memory = min(
            timed(folder, [*ours, "identify", "voices", tests[0], "--device", device]) for _ in range(5)
        )
        table.add("identify one file", "125 speakers", seconds, {"import torch": torch_seconds}, "1 s more", memory)
        speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in tests[:24]])
        gallery = Gallery(Path(folder, "voices"), device=device)
        seconds = fastest(lambda: gallery.identify(speech[:64_000], rate=16_000), table.device)[1]
        table.add("Gallery.identify", "125 speakers, 4 s", seconds, {}, "20 ms")
        soundfile.write(Path(folder, "hour.flac"), np.resize(speech, 3600 * 16_000), 16_000)
        row(
            "timeline",
            "125 speakers, 1 hour",
            [["timeline", "voices", "hour.flac", "--device", device]],
            target="30 s, 1.5 GB",
        )
