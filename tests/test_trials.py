"""Lists of pairs of recordings."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from test_evaluation import scikit_learn_summary

from support import metrics_of, record, record_speakers
from torchvq import TorchVQError, audio
from torchvq.evaluation.trial_list import TrialList

NAMES = [f"{speaker}/{take}.wav" for speaker in ("al", "bo", "cy") for take in range(2)]
PAIRS = [(int(a[:2] == b[:2]), a, b) for a, b in itertools.permutations(NAMES, 2)]
PAIRS = [PAIRS[index] for index in np.random.default_rng(0).permutation(len(PAIRS))]


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    return record_speakers(tmp_path_factory.mktemp("voices"), ["al", "bo", "cy"], range(2), first_voice=20)


def write_list(path, pairs):
    Path(path).write_text("".join(f"{label} {a} {b}\n" for label, a, b in pairs))


def scores_of(folder):
    return [(a, b, float(score)) for a, b, score in map(str.split, Path(folder, "scores.txt").read_text().splitlines())]


def check_list(command, voices, monkeypatch, *training):
    command("train", *training, "data.speakers=4", "run=run").succeeded()
    write_list("all.txt", PAIRS)
    loaded, load = [], audio.load
    monkeypatch.setattr(audio, "load", lambda source, *more: loaded.append(source) or load(source, *more))
    out = command("evaluate", "run=run", "trials=all.txt", f"data.root={voices}", "cache.gigabytes=0").succeeded().out
    assert len(loaded) == len(NAMES) and "minDCF" in out
    found = scores_of("run")
    assert [row[:2] for row in found] == [pair[1:] for pair in PAIRS]
    expected = scikit_learn_summary([pair[0] for pair in PAIRS], [row[2] for row in found])
    assert {key: metrics_of("run")[key] for key in expected} == pytest.approx(expected) and expected["eer"] < 0.35
    assert Path("run/det.pdf").read_bytes().startswith(b"%PDF")

    Path("few.txt").write_text("".join(f"{a} {b}\n" for _, a, b in PAIRS[:2]))
    command("evaluate", "run=run", "trials=few.txt", f"data.root={voices}").succeeded()
    assert [row[2] for row in scores_of("run")] == pytest.approx([row[2] for row in found[:2]], abs=1e-4)
    assert metrics_of("run")["eer"] is None and not Path("run/det.png").exists()
    (earlier,) = Path("run/evaluations").glob("trials=all.txt*")
    assert scores_of(earlier) == found


@pytest.mark.parametrize("training", ["codebook=16", "recipe=classic"])
def test_pairs_are_scored_in_order_and_whatever_else_is_listed(command, voices, monkeypatch, training):
    check_list(command, voices, monkeypatch, training)


def test_the_same_under_the_neural_recipe(command, voices, monkeypatch, encoder):
    check_list(command, voices, monkeypatch, "recipe=neural")


def test_an_unusable_recording_refuses_its_pairs_and_no_others(command):
    record_speakers("voices", ["al", "bo", "cy"], range(2))
    command("train", "data=folder", "data.root=voices", "codebook=4", "run=run").succeeded()
    Path("voices/broken.wav").write_text("no audio")
    write_list("voices/list", [(1, "al/0.wav", "broken.wav"), (0, "broken.wav", "bo/0.wav"), *PAIRS])
    done = command("evaluate", "run=run", "trials=voices/list").succeeded()
    assert done.err.count("broken.wav") == 1 and "trained on 3 of the list's recordings" in done.err
    assert [np.isfinite(row[2]) for row in scores_of("run")] == [False] * 2 + [True] * len(PAIRS)
    assert metrics_of("run")["unusable_trials"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "1 al/0.wav al/1.wav\n0 al/0.wav bo/0.wav\n",
        "al/0 al/1 target\nal/0 bo/0 nontarget",
        "al/0.m4a\tal/1.m4a\tTarget\r\n\r\nal/0.m4a\tbo/0.m4a\tNonTarget\r\n",
        "My trials\nenroll;test;target\nal\\0.wav;al\\1.wav;TRUE\nal\\0.wav;bo\\0.wav;FALSE\n;;\n",
        'label,a,b\n1,"al/0.wav","al/1.wav"\n0,"al/0.wav","bo/0.wav"\n',
        "test,same sex,label,enrollment\nal/1.wav,1,1.00E+00,al/0.wav\nbo/0.wav,1,0,al/0.wav",
    ],
)
def test_every_form_of_a_list_names_the_same_trials(tmp_path, voices, text):
    (tmp_path / "list").write_text(text)
    trials = TrialList.read(tmp_path / "list", voices)
    assert [source.path for source in trials.sources] == [voices / name for name in NAMES[:3]]
    assert torch.stack([trials.first, trials.second, trials.is_target]).tolist() == [[0, 0], [1, 2], [1, 0]]


def test_kaldis_ids_are_looked_up_even_if_they_look_like_labels(tmp_path):
    record(tmp_path / "a.wav", 0, 0)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    (tmp_path / "segments").write_text("0 a 0 1\n1 a 1 2\n")
    (tmp_path / "trials").write_text("1 0 nontarget\n0 0 target\n")
    trials = TrialList.read(tmp_path / "trials", tmp_path)
    assert [source.start for source in trials.sources] == [1, 0] and trials.is_target.tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no trials"),
        ("1 absent.wav gone.wav\n1 al/0.wav al/1.wav", "line 1: there is no file absent.wav"),
        ("1 al/0.wav al/1.wav\nal/0.wav al/1.wav", "line 2: has 2 fields"),
        ("1 al/0.wav al/1.wav\n2 al/0.wav al/1.wav", "line 2: 2 is not a label"),
        ("1 al/0.wav", "line 1: does not name two recordings"),
        ("1 al/0.wav al/1.wav 0", "unclear which is the label"),
        ("al/9.wav al/8.wav target\nal/0.wav al/1.wav target", "line 1: there is no file al/9.wav"),
        ("al/0.wav al/1.wav 0.73", "line 1: 0.73 is not a label"),
    ],
)
def test_a_wrong_list_is_refused_by_its_line(tmp_path, voices, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(TorchVQError, match=message):
        TrialList.read(tmp_path / "list", voices)
