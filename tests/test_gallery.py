"""`Gallery` from Python: its verbs, what it takes as audio, and how it refuses the rest."""

import math
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from support import ROOT, record, record_speakers
from torchvq import Gallery, TorchVQError, UnusableAudio
from torchvq.corpora.synthetic import RATE, speak
from torchvq.gallery import store
from torchvq.kernels import Compute
from torchvq.models import TRAINERS
from torchvq.systems.recipe import RECIPES

NAMES = ["al", "bo", "cy", "di", "ed"]


def voice(number, take=9, seconds=3.0):
    return speak(0, number, take, seconds)


def best(gallery, audio, **options):
    return gallery.identify(audio, **{"rate": RATE} | options).candidates[0].speaker


def scores(answer):
    return {candidate.speaker: candidate.score for candidate in answer.candidates}


def names_in(gallery):
    return [speaker.name for speaker in gallery.list()]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return record_speakers(tmp_path_factory.mktemp("people"), NAMES, range(5))


@pytest.fixture(scope="module")
def gallery(people):
    """Shared: tests that change it take a copy."""
    gallery = Gallery()
    gallery.enroll(people)
    return gallery


def test_a_speaker_is_added_extended_and_removed(gallery, tmp_path):
    gallery.save(path := tmp_path / "voices")
    first = Gallery(path).enroll(recording := record(tmp_path / "flo.wav", 5, 0), "flo")
    assert first.added == 1 and first.speakers[0].needs_more and 1 < first.speakers[0].seconds <= 3
    recording.unlink()
    (flo,) = Gallery(path).enroll([voice(5, take) for take in range(1, 6)], "flo", rate=RATE).speakers
    assert flo.recordings == 6 and not flo.needs_more and best(Gallery(path), voice(5)) == "flo"
    Gallery(path).remove("al", "flo")
    assert names_in(Gallery(path)) == NAMES[1:] and names_in(gallery) == NAMES


def test_verify_agrees_with_identify(gallery):
    named = []
    for number, own in enumerate(NAMES):
        answer = gallery.identify(unseen := voice(number, 20, 8), rate=RATE, top=99)
        assert list(scores(answer).values()) == sorted(scores(answer).values(), reverse=True)
        for name in (own, NAMES[number - 1]):
            claim = gallery.verify(name, unseen, rate=RATE)
            assert bool(claim) == (name == answer.speaker)
            assert claim.score == pytest.approx(scores(answer)[name], abs=1e-3)
        assert answer.speaker in (own, None) and answer.candidates[0].speaker == own
        named.append(answer.speaker)
    assert any(named)


@pytest.mark.parametrize("recipe", ["paper", "classic"])
@pytest.mark.parametrize("model", TRAINERS)
def test_every_model_works_from_one_speaker_up_and_down_to_none(people, tmp_path, recipe, model):
    path = tmp_path / "voices"
    gallery = Gallery(path, recipe=recipe, model=model, codebook=8)

    def check(names):
        reopened = Gallery(path)
        unseen = voice(len(names) - 1, 20, 10)
        answer = reopened.identify(unseen, rate=RATE, top=9)
        assert sorted(scores(answer)) == names and answer.candidates[0].speaker == names[-1]
        assert all(math.isfinite(found.score) for found in [*answer.candidates, *reopened.timeline(unseen, rate=RATE)])

    for count in (1, 2):
        gallery.enroll(people / NAMES[count - 1] / "[0-2].wav", NAMES[count - 1])
        check(NAMES[:count])
    gallery.remove(*NAMES[:2])
    assert Gallery(path).list() == []
    with pytest.raises(TorchVQError, match="has no speakers"):
        gallery.identify(voice(0), rate=RATE)
    Gallery(path).enroll(people)
    check(NAMES)
    assert store.read_all(path, Compute.choose("cpu")).system.recipe.model.name == model


@pytest.mark.parametrize("recipe", ["paper", "classic"])
def test_a_scrap_of_speech_a_tone_and_noise_leave_scores_finite(recipe):
    gallery = Gallery(recipe=recipe)
    tone, noise = np.sin(0.2 * np.arange(RATE)), np.random.default_rng(0).normal(size=RATE)
    assert gallery.enroll(voice(0, 0, 0.4), "scrap", rate=RATE).speakers[0].needs_more
    assert math.isfinite(gallery.identify(voice(0), rate=RATE).candidates[0].score)
    gallery.enroll([voice(1, 0, 9), tone, noise], "bo", rate=RATE)
    results = gallery.identify_all([voice(1), tone, noise], rate=RATE)
    answers = [result for result in results if not isinstance(result, UnusableAudio)]
    assert len(answers) == (3 if recipe == "paper" else 1)  # Only the paper's rule takes them for speech.
    assert all(math.isfinite(score) for answer in answers for score in scores(answer).values())


def test_the_same_audio_again_changes_no_byte(gallery, people, tmp_path):
    gallery.save(path := tmp_path / "voices")
    before = path.read_bytes(), path.stat().st_mtime_ns
    soundfile.write(copy := tmp_path / "copy.flac", soundfile.read(people / "al/0.wav", dtype="int16")[0], RATE)
    again = Gallery(path).enroll([people / "al", copy], "al")
    assert (again.added, again.repeated) == (0, 6) and (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_the_order_of_enrollment_does_not_matter(people):
    answers = []
    for step in (1, -1):
        gallery = Gallery(codebook=16)
        for name in NAMES[:2][::step]:
            gallery.enroll(sorted((people / name).iterdir())[::step], name)
        answers.append(scores(gallery.identify(voice(0), rate=RATE)))
    assert answers[0] == pytest.approx(answers[1], abs=0.01)


def test_speech_past_the_bound_is_counted_but_not_kept(tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES._entries, "classic", recipe := replace(RECIPES["classic"], kept_seconds=10))
    gallery = Gallery(path := tmp_path / "voices", codebook=16)
    gallery.enroll(voice(1, 0, 9), "bo", rate=RATE)
    for takes in (range(30), range(30, 31)):
        (al,) = gallery.enroll([voice(0, take) for take in takes], "al", rate=RATE).speakers
        kept = store.read_all(path, Compute.choose("cpu")).speakers.features["frames"].joined.lengths[0]
        assert 0.8 < kept / recipe.kept_frames < 1.2 and al.recordings == takes.stop and al.seconds > 1.5 * takes.stop
    assert gallery.enroll([voice(0, take) for take in range(31)], "al", rate=RATE).added == 0
    assert [best(gallery, voice(0, take)) for take in range(40, 50)].count("al") >= 7


def test_unusable_recordings_are_skipped_and_a_speaker_with_no_other_is_named(tmp_path):
    record_speakers(tmp_path, ["al"], range(2))
    for path in (tmp_path / "al/empty.wav", tmp_path / "bo/empty.wav"):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    done = (gallery := Gallery(recipe="paper")).enroll(tmp_path)
    assert (done.added, done.repeated, len(done.skipped), done.left_out) == (2, 0, 2, ["bo"])
    with pytest.raises(UnusableAudio, match=r"empty\.wav"):
        gallery.enroll(tmp_path / "bo", "bo")
    assert names_in(gallery) == ["al"] and pickle.loads(pickle.dumps(done)).skipped[0].cause == done.skipped[0].cause


ARRAYS = {
    "float64": lambda x: x.astype(np.float64),
    "int16": lambda x: (x * 32767).astype(np.int16),
    "int32 tensor": lambda x: (torch.from_numpy(x) * 2**30).int(),
    "tensor with a gradient": lambda x: torch.from_numpy(x).requires_grad_(),
    "channels first": lambda x: torch.from_numpy(np.stack([x, x])),
    "channels last": lambda x: np.stack([x, -x], 1),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_any_form_of_array_gives_the_same_scores(gallery, form):
    plain = gallery.identify(voice(2), rate=RATE, top=5)
    other = gallery.identify(ARRAYS[form](voice(2)), rate=torch.tensor(RATE), top=5)
    assert scores(other) == pytest.approx(scores(plain), abs=0.1)


def test_a_channel_can_be_chosen_in_every_verb(gallery):
    call = np.stack([voice(0, 20, 8), voice(1, 20, 8)])
    for channel, name in enumerate(NAMES[:2], 1):
        alone = call[channel - 1]
        assert best(gallery, call, channel=channel) == name
        assert gallery.verify(name, call, rate=RATE, channel=channel) == gallery.verify(name, alone, rate=RATE)
        assert gallery.timeline(call, rate=RATE, channel=channel) == gallery.timeline(alone, rate=RATE)
    (own := Gallery(recipe="paper")).enroll(call, "bo", rate=RATE, channel=2)
    assert own.enroll(call[1], "bo", rate=RATE).repeated == 1


def test_a_batch_keeps_its_order_and_gives_each_clip_its_own_answer(gallery):
    short, told = 0.01 * voice(3, 9, 1), []
    batch = [100 * voice(0, 9, 40), np.zeros(RATE), short]
    loud, silent, quiet = gallery.identify_all(iter(batch), rate=RATE, top=5, progress=lambda *n: told.append(n))
    assert loud.candidates[0].speaker == "al" and isinstance(silent, UnusableAudio) and silent.source == "array 1"
    assert scores(quiet) == pytest.approx(scores(gallery.identify(short, rate=RATE, top=5)), abs=0.01)
    assert told == [(3, 3)]


MISTAKES = {
    "needs its sample rate": lambda g: g.identify(voice(0)),
    "rate=16.0 is out of range": lambda g: g.identify(voice(0), rate=16),
    "rate=nan is out of range": lambda g: g.identify(voice(0), rate=math.nan),
    "not tuple": lambda g: g.identify((voice(0), RATE)),
    "not NoneType": lambda g: g.identify_all(None),
    "not audio in a known format": lambda g: g.enroll(b"RIFF", "al"),
    "is not audio": lambda g: g.identify(voice(0)[None, None], rate=RATE),
    "'' is not a path": lambda g: g.enroll("", "al"),
    "'a\\x00' is not a path": lambda g: g.identify("a\0"),
    "must be text, not ndarray": lambda g: g.verify(voice(0), "al", rate=RATE),
    "must be text, not list": lambda g: g.remove(["al"]),
    "must be text, not ' '": lambda g: g.enroll(voice(0), " ", rate=RATE),
    "whose voice is it": lambda g: g.enroll(voice(0), rate=RATE),
    "nothing to enroll": lambda g: g.enroll([], "al"),
    "did you mean bo": lambda g: g.remove("al", "Bo"),
    "top=0 is out of range": lambda g: g.identify_all([], top=0),
    "top=1.5 is not a whole number": lambda g: g.identify(voice(0), rate=RATE, top=1.5),
    "channel='left' is not a whole number": lambda g: g.timeline(voice(0), rate=RATE, channel="left"),
    "has no channel 2": lambda g: g.verify("al", voice(0), rate=RATE, channel=2),
    "codebook=1.5 is not a whole number": lambda g: Gallery(codebook=1.5),
    "model=svm is unknown": lambda g: Gallery(model="svm"),
    "false_accept=5 is out of range": lambda g: Gallery(false_accept=5),
    "has no speakers": lambda g: Gallery().identify(voice(0), rate=RATE),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_gets_one_clear_line_and_changes_nothing(gallery, words):
    with pytest.raises(TorchVQError, match=re.escape(words)) as caught:
        MISTAKES[words](gallery)
    assert "\n" not in str(caught.value) and names_in(gallery) == NAMES


def test_an_enrollment_stores_the_false_accept_rate_and_a_query_does_not(gallery, people, tmp_path):
    gallery.save(path := tmp_path / "voices")

    def limit(**options):
        return Gallery(path, **options).identify(voice(0), rate=RATE).threshold

    usual, strict = limit(), limit(false_accept=0.001)
    assert limit() == usual < strict
    Gallery(path, false_accept=0.001).enroll(people / "al", "al")
    assert limit() == strict


def test_galleries_and_results_can_be_pickled(gallery, tmp_path):
    gallery.save(tmp_path / "voices")
    answer = gallery.identify(voice(0), rate=RATE)
    for original in (gallery, Gallery(tmp_path / "voices")):
        copy = pickle.loads(pickle.dumps(original))
        assert scores(copy.identify(voice(0), rate=RATE)) == pytest.approx(scores(answer), abs=1e-3)
    results = [answer, gallery.verify("al", voice(0), rate=RATE), gallery.timeline(voice(0), rate=RATE), gallery.list()]
    assert pickle.loads(pickle.dumps(results)) == results and Gallery().list() == []


def test_the_examples_in_the_docs_run(people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people").mkdir()
    for name, folder in (("Ada", "al"), ("Bo", "bo")):
        Path("people", name).symlink_to(people / folder)
    for path, number, take in [("cy-1.wav", 2, 0), ("cy-2.wav", 2, 1), ("message.wav", 0, 9), ("calls/1.wav", 1, 9)]:
        record(path, number, take)
    soundfile.write("meeting.wav", np.concatenate([voice(0), voice(1)]), RATE)
    examples, space = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL), {}
    for example in examples:
        exec(example, space)
    assert space["answer"].candidates[0].speaker == "Ada" and space["distances"].argmin(1).tolist() == [0, 1]
    assert space["path"].shape == (100,)
