"""A recipe's accuracy: who is first, who gets a name, changed audio, and the peers.

DATA holds the four corpora, each with `enroll/` and `test/`, and `noise/boiler.flac`. The peers run under the Python
in PEERS_PYTHON, by default this one; Resemblyzer is left out if that does not have it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch

from torchvq import Gallery, UnusableAudio, embed
from torchvq.evaluation.degradation import DegradeSettings
from torchvq.kernels import Compute
from torchvq.models.encoder.weights import is_installed
from torchvq.output.tables import as_markdown
from torchvq.systems.recipe import RECIPES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from channels import CHANNELS, RATE

CORPORA = ("speechocean", "librispeech", "commands", "studio")
# How many galleries are drawn of each size, and the most clips of members, and of strangers, that each is asked about.
DRAWS = {"1": 15, "3": 10, "half": 4}
CLIPS = {"1": 80, "3": 50, "half": 150}
CHANGED_SPEAKERS = 10
CHANGED_CLIPS_EACH = 5


def show(header, rows):
    print(as_markdown(header, rows), end="\n\n", flush=True)


@cache
def read(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def files(folder, names=None):
    return [path for name in names or names_in(folder) for path in sorted((folder / name).glob("*"))]


def gallery_of(recipe, corpus, names):
    """Enrolled at once, from a folder of links to the speakers' folders."""
    gallery = Gallery(recipe=recipe)
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).symlink_to((corpus / "enroll" / name).absolute())
        gallery.enroll(folder)
    return gallery


@cache
def everyone(recipe, corpus):
    return gallery_of(recipe, corpus, names_in(corpus / "enroll"))


def ask(gallery, paths, change=None):
    """For each clip: whether its speaker is first, is named, and whether another is. An unusable one has none."""
    clips = [change(read(path)) for path in paths] if change else paths
    rows = []
    for path, answer in zip(paths, gallery.identify_all(clips, rate=RATE)):
        speaker = path.parent.name
        if isinstance(answer, UnusableAudio):
            rows.append((False, False, False))
        else:
            first = answer.candidates[0].speaker == speaker
            rows.append((first, answer.speaker == speaker, answer.speaker not in (None, speaker)))
    return np.array(rows).T


def errors(recipe, corpora):
    rows = []
    for corpus in corpora:
        first, right, wrong = ask(everyone(recipe, corpus), files(corpus / "test"))
        rows.append([corpus.name, len(first), int((~first).sum()), f"{right.mean():.1%}", int(wrong.sum())])
    show(["everyone enrolled", "clips", "not first", "named right", "named wrong"], rows)


def strangers(recipe, corpora):
    rows = []
    for corpus in corpora:
        tested = names_in(corpus / "test")
        untested = sorted(set(names_in(corpus / "enroll")) - set(tested))
        generator = random.Random(0)
        rows.append([corpus.name])
        for size, draws in DRAWS.items():
            named_right = []
            accepted = []
            in_turn = generator.sample(tested, len(tested))
            for alone in in_turn[:draws]:
                members = generator.sample(tested, len(tested) // 2 if size == "half" else int(size))
                members = [alone] if size == "1" else members
                gallery = gallery_of(recipe, corpus, members + untested[::2] if size == "half" else members)
                own = files(corpus / "test", members)
                others = files(corpus / "test", sorted(set(tested) - set(members)))
                named_right += [*ask(gallery, generator.sample(own, min(len(own), CLIPS[size])))[1]]
                accepted += [*ask(gallery, generator.sample(others, min(len(others), CLIPS[size])))[2]]
            rows[-1].append(f"{np.mean(named_right):.0%} / {np.mean(accepted):.1%}")
    show(["members named right / strangers named", *(f"{size} enrolled" for size in DRAWS)], rows)


def degraded(**settings):
    system = DegradeSettings(**settings).around(RECIPES["paper"].build(Compute.choose("cpu")))
    return lambda samples: system.degrade([torch.from_numpy(samples)])[0].numpy()


def changes(recipe, corpora):
    conditions = {
        "clean": None,
        **CHANNELS,
        "boiler at 10 dB": degraded(name="noise", snr=10, folder=str(corpora[0].with_name("noise") / "boiler.flac")),
        "white noise at 20 dB": degraded(name="noise", snr=20),
        "room, 0.5 s": degraded(name="room", rt60=0.5),
    }
    rows = [[title] for title in conditions]
    for corpus in corpora:
        names = random.Random(0).sample(names_in(corpus / "test"), CHANGED_SPEAKERS)
        gallery = gallery_of(recipe, corpus, names)
        paths = [path for name in names for path in files(corpus / "test", [name])[:CHANGED_CLIPS_EACH]]
        for row, change in zip(rows, conditions.values()):
            row.append(" / ".join(map(str, ask(gallery, paths, change).sum(1))))
    clips = CHANGED_SPEAKERS * CHANGED_CLIPS_EACH
    show([f"of {clips}: first / named right / named wrong", *(corpus.name for corpus in corpora)], rows)


def peer_errors(name, corpus):
    python = os.environ.get("PEERS_PYTHON", sys.executable)
    done = subprocess.run([python, Path(__file__).with_name("peers.py"), name, corpus], capture_output=True, text=True)
    if done.returncode:
        print(f"{name} did not run: {done.stderr.splitlines()[-1]}", file=sys.stderr)
        return ""
    return sum(Path(path).parent.name != answer for path, answer in json.loads(done.stdout).items())


def plain_encoder_errors(corpus):
    """CAM++ in float32, by the cosine with the mean of each speaker's unit embeddings."""
    names, tests = names_in(corpus / "enroll"), files(corpus / "test")
    means = torch.stack([embed(corpus / "enroll" / name, backend="torch").mean(0) for name in names])
    nearest = (embed(tests, backend="torch") @ torch.nn.functional.normalize(means).T).argmax(1)
    return sum(names[place] != path.parent.name for place, path in zip(nearest, tests))


def peers(recipe, corpora):
    rows = [[name, *(peer_errors(name, corpus) for corpus in corpora)] for name in ("scikit-learn", "resemblyzer")]
    if is_installed():
        rows.append(["plain CAM++", *map(plain_encoder_errors, corpora)])
    show(["not first", *(corpus.name for corpus in corpora)], rows)


PARTS = {part.__name__: part for part in (errors, strangers, changes, peers)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--recipe", default="classic", choices=RECIPES)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=["errors", "strangers", "changes"])
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA)
    options = parser.parse_args()
    for part in options.only:
        PARTS[part](options.recipe, [options.data / name for name in options.corpora])
