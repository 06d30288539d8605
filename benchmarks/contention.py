"""`Gallery.identify` from Python, with no setting, alone and beside processes that never rest."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import soundfile

from torchvq import Gallery
from torchvq.corpora.synthetic import RATE, speak

SPEAKERS = 100
BUSY_PROCESSES = 2
SECONDS = 3
MOST_SLOWDOWN = 3


def mean_seconds(work):
    """Not the least time, which would be that of a call that happened to meet no one."""
    work()
    calls = 0
    start = time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


def beside_busy_processes(work):
    with ExitStack() as stack:
        for _ in range(BUSY_PROCESSES):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        return mean_seconds(work)


def run(table, data):
    gallery = Gallery(recipe="classic", device=table.device)
    with tempfile.TemporaryDirectory() as folder:
        for voice in range(SPEAKERS):
            Path(folder, str(voice)).mkdir()
            soundfile.write(Path(folder, str(voice), "0.wav"), speak(0, voice, 0, seconds=10), RATE)
        gallery.enroll(folder)
    identify = partial(gallery.identify, speak(0, 0, 1, seconds=4), rate=RATE)
    shape = f"4 s, {SPEAKERS} speakers"
    alone = mean_seconds(identify)
    crowded = beside_busy_processes(identify)
    verdict = f"at most {MOST_SLOWDOWN} times slower" + (", missed" if crowded > MOST_SLOWDOWN * alone else "")
    table.add("identify, alone", shape, alone, {})
    work = f"identify, beside {BUSY_PROCESSES} busy processes: {crowded / alone:.1f} times slower"
    table.add(work, shape, crowded, {}, verdict)
