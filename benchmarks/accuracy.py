"""The best recipe's accuracy: against the peers, with strangers, on changed audio, and in conversations.

DATA holds `speechocean` and `librispeech`, each with `enroll/` and `test/`. The peers run under the Python in
PEERS_PYTHON, by default this one; Resemblyzer is left out if that does not have it.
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
import scipy.signal
import soundfile
import soxr

from torchvq import Gallery
from torchvq.output.tables import as_markdown

RATE = 16_000


def show(header, rows):
    print(as_markdown(header, rows), end="\n\n", flush=True)


@cache
def read(path):
    return soundfile.read(path, dtype="float32")[0]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def files(folder, names=None):
    return [path for name in names or names_in(folder) for path in sorted((folder / name).glob("*"))]


def gallery_of(corpus, names=None, change=None, rate=RATE):
    """Enrolled at once, from a folder of links to the speakers' folders or of changed copies of their speech."""
    gallery = Gallery()
    with tempfile.TemporaryDirectory() as folder:
        for name in names or names_in(corpus / "enroll"):
            if change:
                Path(folder, name).mkdir()
                for index, samples in enumerate(change([read(path) for path in files(corpus / "enroll", [name])])):
                    soundfile.write(Path(folder, name, f"{index}.wav"), samples, rate, "FLOAT")
            else:
                Path(folder, name).symlink_to((corpus / "enroll" / name).absolute())
        gallery.enroll(folder)
    return gallery


@cache
def everyone(corpus):
    return gallery_of(corpus)


def first_choices(gallery, paths, change=None, rate=RATE):
    answers = gallery.identify_all([change(read(path)) for path in paths] if change else paths, rate=rate)
    return {str(path): answer.candidates[0].speaker for path, answer in zip(paths, answers)}


def wrong(answers, names=None):
    counted = [
        Path(path).parent.name != name for path, name in answers.items() if not names or Path(path).parent.name in names
    ]
    return f"{sum(counted)} of {len(counted)}"


def peer(name, corpus, *tests):
    command = [
        os.environ.get("PEERS_PYTHON", sys.executable),
        Path(__file__).with_name("peers.py"),
        name,
        corpus,
        *tests,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{name} did not run: {done.stderr.splitlines()[-1]}", file=sys.stderr)
    return json.loads(done.stdout or "{}")


def peers(corpora):
    rows = []
    for system in ("torchvq", "scikit-learn", "resemblyzer"):
        rows.append([system])
        for corpus in corpora:
            ours = system == "torchvq"
            answers = first_choices(everyone(corpus), files(corpus / "test")) if ours else peer(system, corpus)
            rows[-1] += [wrong(answers), wrong(answers, names_in(corpus / "test")[1::2])]
    show(["wrong answers", *(f"{c.name}, {part}" for c in corpora for part in ("all", "held-out half"))], rows)


def strangers(corpora):
    def ten_seconds(recordings):
        return [np.concatenate(recordings)[: 10 * RATE]]

    def middle_second(path):
        return read(path)[max(0, len(read(path)) - RATE) // 2 :][:RATE]

    rows = []
    for corpus in corpora:
        tested, generator = names_in(corpus / "test"), random.Random(0)
        untested = sorted(set(names_in(corpus / "enroll")) - set(tested))
        folds = [[name for name in tested if name not in tested[k::5]] for k in range(5)]
        plans = [("100 speakers", [own + untested[: 100 - len(own)] for own in folds], False)]
        for size, short in ((5, False), (2, False), (1, False), (5, True), (2, True)):
            title = f"{size}, 10 s each, 1 s clips" if short else str(size)
            plans.append((title, [generator.sample(tested, size) for _ in range(40 if size == 5 else 20)], short))
        for title, galleries, short in plans:
            first, right, accepted = [], [], []
            for names in galleries:
                gallery, others = (
                    gallery_of(corpus, names, ten_seconds if short else None),
                    sorted(set(tested) - set(names)),
                )
                paths = files(corpus / "test", [*names, *generator.sample(others, min(25, len(others)))])
                for path, answer in zip(
                    paths, gallery.identify_all([*map(middle_second if short else read, paths)], rate=RATE)
                ):
                    if path.parent.name in names:
                        first.append(answer.candidates[0].speaker == path.parent.name)
                        right.append(answer.speaker == path.parent.name)
                    else:
                        accepted.append(answer.speaker is not None)
            rows.append([corpus.name, title, len(galleries), *(f"{np.mean(x):.1%}" for x in (first, right, accepted))])
    show(["corpus", "gallery", "galleries", "ranked first", "named right", "strangers named"], rows)


def growth(corpora):
    corpus, gallery = corpora[0], Gallery()
    for name in names_in(corpus / "enroll"):
        gallery.enroll(corpus / "enroll" / name, name)
    galleries = {"at once": everyone(corpus), "one speaker at a time": gallery}
    show(
        [corpus.name, "wrong"],
        [[how, wrong(first_choices(own, files(corpus / "test")))] for how, own in galleries.items()],
    )


def to_8k(samples):
    return soxr.resample(samples, RATE, 8000)


def noisy(decibels, slope):
    def add(samples):
        spectrum = np.fft.rfft(np.random.default_rng(len(samples)).standard_normal(len(samples)))
        noise = np.fft.irfft(spectrum * np.fft.rfftfreq(len(samples), 1 / RATE).clip(100) ** (slope / 2), len(samples))
        return samples + noise * samples.std() / noise.std() * 10 ** (-decibels / 20)

    return add


def changes(corpora):
    corpus, line = corpora[0], scipy.signal.butter(6, [300, 3400], "band", fs=8000, output="sos")
    paths, narrow = files(corpus / "test"), gallery_of(corpus, change=lambda own: map(to_8k, own), rate=8000)
    rows = [["8 kHz, against a gallery enrolled at 8 kHz", wrong(first_choices(narrow, paths, to_8k, 8000)), ""]]
    conditions = {
        "8 kHz": lambda samples: soxr.resample(to_8k(samples), 8000, RATE),
        "telephone band, 300 to 3,400 Hz": lambda samples: soxr.resample(
            scipy.signal.sosfilt(line, to_8k(samples)), 8000, RATE
        ),
        **{
            f"{colour} noise at {db} dB": noisy(db, slope)
            for colour, slope in (("white", 0), ("pink", -1))
            for db in (30, 20, 10)
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(len(conditions))]
        for folder, change in zip(folders, conditions.values()):
            for path in paths:
                (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
                soundfile.write(folder / path.parent.name / f"{path.stem}.wav", change(read(path)), RATE, "FLOAT")
        theirs = peer("scikit-learn", corpus, *folders)
        for title, folder in zip(conditions, folders):
            ours = first_choices(everyone(corpus), files(folder))
            rows.append([title, wrong(ours), wrong({path: theirs[path] for path in ours}) if theirs else ""])
    show([f"{corpus.name} test files", "torchvq wrong", "scikit-learn wrong"], rows)


def conversation(corpus, names, generator):
    """Test files joined in random order, and who speaks every 10 ms: None 25 dB under a file's loudest."""
    paths, truth = files(corpus / "test", names), []
    generator.shuffle(paths)
    parts = [read(path)[: len(read(path)) // 160 * 160] for path in paths]
    for path, part in zip(paths, parts):
        energy = np.square(part.reshape(-1, 160)).sum(1)
        truth += [path.parent.name if loud else None for loud in energy > energy.max() / 300]
    return np.concatenate(parts), np.array(truth)


def conversations(corpora):
    rows = []
    for corpus in corpora:
        for title, small, enrolled in (("everyone", False, 4), ("the four", True, 4), ("three of the four", True, 3)):
            generator, right, named = random.Random(0), [], []
            for _ in range(15):
                names = generator.sample(names_in(corpus / "test"), 4)
                samples, truth = conversation(corpus, names, generator)
                said = np.full(len(truth), None)
                for turn in (gallery_of(corpus, names[:enrolled]) if small else everyone(corpus)).timeline(
                    samples, rate=RATE
                ):
                    said[round(100 * turn.start) : round(100 * turn.end)] = turn.speaker
                right += [a == b for a, b in zip(truth, said) if a in names[:enrolled]]
                named += [b is not None for a, b in zip(truth, said) if a in names[enrolled:]]
            rows.append([corpus.name, title, f"{np.mean(right):.1%}", f"{np.mean(named):.1%}" if named else ""])
    show(["corpus", "enrolled", "speech time named right", "stranger's time named"], rows)


PARTS = {part.__name__: part for part in (peers, strangers, growth, changes, conversations)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    for part in options.only:
        PARTS[part]([options.data / "speechocean", options.data / "librispeech"])
