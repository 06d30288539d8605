"""The cost of a neural gallery, small and large. All but ten of the large one's speakers are made-up embeddings."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import soundfile
import torch
from commands import REPEATS, timed
from harness import fastest
from torch.nn.functional import normalize

from torchvq import Gallery
from torchvq.core.ragged import Ragged
from torchvq.corpora.synthetic import RATE, speak
from torchvq.features.streams import FRAMES
from torchvq.gallery import store, updates
from torchvq.kernels import Compute
from torchvq.models.encoder.weights import is_installed
from torchvq.systems.enrollment import EnrollmentFeatures
from torchvq.systems.neural.voices import EMBEDDINGS

FEW = 10
MANY = 100_000
MADE_UP_AT_ONCE = 10_000
MADE_UP_FRAMES = 25  # With a real speaker's frames each, the file would take 25 GB.
TAKES = 8
TAKE_SECONDS = 4.5  # About 30 s of speech in all.


def made_up(model, first, count):
    """Speakers with one recording each, which is like `model`'s first but for its embeddings."""
    recording = model.features.recordings(torch.tensor([0]))
    if FRAMES in recording.streams:
        recording = recording.with_stream(FRAMES, Ragged.pack([recording.streams[FRAMES].rows[:MADE_UP_FRAMES]]))
    features = recording.recordings(torch.zeros(count, dtype=torch.int64))
    embeddings = features.streams[EMBEDDINGS]
    drawn = normalize(torch.randn(embeddings.rows.shape)).to(embeddings.rows.dtype)
    numbers = torch.arange(first, first + count)
    names = [f"made-up {number:06}" for number in numbers.tolist()]
    return EnrollmentFeatures(names, features.with_stream(EMBEDDINGS, embeddings.with_rows(drawn)), numbers)


def fill(path, count):
    compute = Compute.choose("cpu")
    model = store.read_all(path, compute).speakers
    nobody = model.select(torch.zeros(0, dtype=torch.int64))
    for first in range(len(model.names), count, MADE_UP_AT_ONCE):
        more = made_up(model, first, min(MADE_UP_AT_ONCE, count - first))
        store.Store(path, compute).change(partial(updates.exchange, before=nobody, after=more))


def takes_of(voice):
    return [speak(0, voice, take, TAKE_SECONDS) for take in range(TAKES)]


def add_and_remove(gallery, takes):
    gallery.enroll(takes, "newcomer", rate=RATE)
    gallery.remove("newcomer")


def run(table, data):
    if not is_installed():
        print("The gallery's rows need the encoder: run `torchvq download`.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        few, many, clip = (Path(folder, name) for name in ("few.db", "many.db", "clip.wav"))
        soundfile.write(clip, speak(0, 0, TAKES, 4.0), RATE)
        small = Gallery(few, recipe="neural", device=table.device)
        sizes = []
        for voice in range(FEW):
            small.enroll(takes_of(voice), f"voice {voice}", rate=RATE)
            sizes.append(few.stat().st_size)
        seconds = sum(speaker.seconds for speaker in small.list()) / FEW
        kilobytes = (sizes[-1] - sizes[0]) / (FEW - 1) / 1000
        small.save(many)
        fill(many, MANY)

        shapes = {few: f"{FEW} speakers, {kilobytes:.0f} KB for each {seconds:.0f} s", many: f"{MANY:,}, made up"}
        newcomer = takes_of(FEW)
        for path, shape in shapes.items():
            gallery = Gallery(path, device=table.device)
            is_large = path == many
            changing = fastest(partial(add_and_remove, gallery, newcomer), table.device, seconds=3)[1]
            table.add("add a speaker and remove them", shape, changing, {}, "1.5 times the small one's" * is_large)
            answer, asking = fastest(partial(gallery.identify, clip), table.device)
            assert answer.candidates[0].speaker == "voice 0"
            table.add("one 4 s query, loaded", shape, asking, {}, "20 ms over the small one's" * is_large)
            command = [sys.executable, "-m", "torchvq", "identify", path, clip, "--device", table.device]
            whole, memory = min(timed(folder, command) for _ in range(REPEATS))
            table.add("torchvq identify", shape, whole, {}, "3 s, 1 GB" * is_large, memory)
