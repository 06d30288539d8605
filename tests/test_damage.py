"""Seeded damage to audio, tables and runs gives a right result or a clear error: no traceback, hang or NaN."""

import faulthandler
import math
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from encoders import FORMATS, speech
from support import metrics_of, record_speakers
from torchvq import audio
from torchvq.core.errors import UnusableAudio


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def damaged(contents, count):
    """Copies of `contents` that are cut off, overwritten or miss a piece, half of them within the header."""
    chance = random.Random(0)
    for _ in range(count):
        at = chance.randrange(chance.choice([min(200, len(contents)), len(contents)]))
        length = chance.choice([1, 1, 4, 64])
        patch = chance.choice([chance.randbytes(length), bytes(length), b"\xff" * length, b""])
        yield contents[:at] if chance.random() < 0.25 else contents[:at] + patch + contents[at + length :]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.filterwarnings("error")
def test_damaged_audio_is_finite_or_refused_by_name(tmp_path, capfd, name):
    path, contents, refused = tmp_path / "sound.wav", FORMATS[name](speech(0.8)), 0
    for copy in damaged(contents, 60):
        path.write_bytes(copy)
        try:
            samples = audio.load(audio.AudioFile(path), 8000).samples
            assert np.isfinite(samples).all() and np.abs(samples).max(initial=0) <= 1
        except UnusableAudio as error:
            assert error.source == str(path) and ";" in error.cause
            refused += 1
    assert 0 < refused < 60 and capfd.readouterr() == ("", "")


def test_damaged_audio_never_poisons_a_run(command):
    record_speakers("voices/enroll", ["al", "bo"], range(3))
    record_speakers("voices/test", ["al", "bo"], [3])
    for side, take in [("enroll", 4), ("test", 5)]:
        for name, encode in FORMATS.items():
            for number, copy in enumerate(damaged(encode(speech(0.8, 0, take)), 3)):
                Path(f"voices/{side}/al/{name}-{number}.wav").write_bytes(copy)
    assert "Skipped" in command("train", "data=folder", "data.root=voices", "codebook=64", "run=run").succeeded().err
    command("evaluate", "run=run").succeeded()
    assert ",nan," not in Path("run/predictions.csv").read_text() and math.isfinite(metrics_of("run")["accuracy"])
    command("evaluate", "run=run", f"data.root={record_speakers('clean', ['al', 'bo'], [6, 7])}").succeeded()
    assert metrics_of("run")["correct"] == 4


@pytest.mark.parametrize("table", ["list.csv", "wav.scp", "segments", "utt2spk"])
def test_a_damaged_table_trains_or_is_refused_in_one_line(command, table):
    record_speakers(".", ["al", "bo"], [0])
    Path("list.csv").write_text('path,speaker,split\nal/0.wav,al,enroll\n"bo/0.wav","bo",enroll\n')
    Path("wav.scp").write_text("a al/0.wav\nb bo/0.wav\n")
    Path("segments").write_text("one a 0 1.5\ntwo b 0.25 2.75\n")
    Path("utt2spk").write_text("one al\ntwo bo\n")
    layout = ["data=csv", "data.root=list.csv"] if table == "list.csv" else ["data=kaldi", "data.root=."]
    for copy in damaged(Path(table).read_bytes(), 12):
        Path(table).write_bytes(copy)
        if (finished := command("train", "codebook=2", *layout)).status:
            finished.refused("error: ")
        else:
            assert finished.out.startswith(("Trained 1 ", "Trained 2 "))


@pytest.mark.parametrize("name", ["gallery.db", "config.yaml", "split.json"])
def test_a_damaged_run_gives_the_same_answers_or_one_line(command, name):
    record_speakers("voices", ["al", "bo"], range(3))
    command("train", "data=folder", "data.root=voices", "codebook=8", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    path, answers = Path("run", name), Path("run/predictions.csv").read_text()
    # Only the gallery has a checksum. In the text files, another character may be an edit that was meant.
    contents = path.read_bytes()
    cut_off = (contents[: len(contents) * tenths // 10] for tenths in range(10))
    for copy in damaged(contents, 20) if name.startswith("gallery") else cut_off:
        path.write_bytes(copy)
        if (finished := command("evaluate", "run=run")).status:
            finished.refused(name)
        else:
            assert Path("run/predictions.csv").read_text() == answers
