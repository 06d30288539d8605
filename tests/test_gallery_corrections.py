"""Putting a gallery right, and leaving nothing of what is removed."""

import random
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from support import record, record_speakers
from torchvq import Gallery, TorchVQError
from torchvq.core.ragged import Ragged
from torchvq.corpora.synthetic import RATE, speak
from torchvq.features.streams import Features
from torchvq.gallery import snapshot, store
from torchvq.gallery.tables import Tables
from torchvq.kernels import Compute
from torchvq.systems.base import Enrolled, Scorer, System
from torchvq.systems.recipe import RECIPES, Recipe

NAMES = ["al", "bo", "cy", "di"]
CPU = Compute.choose("cpu")


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return record_speakers(tmp_path_factory.mktemp("private folder"), NAMES, range(5))


@pytest.fixture(scope="module")
def original(people, tmp_path_factory):
    Gallery(path := tmp_path_factory.mktemp("original") / "voices", recipe="paper", codebook=32).enroll(people)
    return path


@pytest.fixture
def path(original, tmp_path):
    return Path(shutil.copy(original, tmp_path))


def scores(gallery, voice=1):
    answer = gallery.identify(speak(0, voice, 20, 6.0), rate=RATE, top=9)
    return {candidate.speaker: candidate.score for candidate in answer.candidates}


def test_recordings_are_listed_by_file_and_no_folder_is_kept(path):
    recordings = Gallery(path).recordings("bo")
    assert [(r.speaker, r.file, r.start, r.end) for r in recordings] == [("bo", f"{n}.wav", 0, None) for n in range(5)]
    assert sum(recording.seconds for recording in recordings) == pytest.approx(Gallery(path).list()[1].seconds)
    assert len({recording.id for recording in recordings}) == 5 and b"private folder" not in path.read_bytes()


def test_removing_wrongly_filed_recordings_undoes_them(path, original, tmp_path):
    gallery = Gallery(path)
    gallery.enroll([record(tmp_path / f"stray-{take}.wav", 0, take) for take in (7, 8, 9)], "bo")
    *_, last = gallery.recordings("bo")
    gallery.remove_recordings("bo", tmp_path / "stray-7.wav", "stray-8.wav", last.id)
    assert scores(gallery) == pytest.approx(scores(Gallery(original)), abs=1e-4) and b"stray" not in path.read_bytes()
    gallery.remove_recordings("bo", *gallery.recordings("bo"))
    assert set(scores(gallery)) == {"al", "cy", "di"}


def test_a_file_name_that_fits_two_recordings_or_none_is_refused(path, tmp_path):
    gallery = Gallery(path)
    gallery.enroll(record(tmp_path / "0.wav", 1, 7), "bo")
    for typed, words in (("0.wav", "has 2 recordings from 0.wav; give the id"), ("9.wav", "has no recording 9.wav")):
        with pytest.raises(TorchVQError, match=words):
            gallery.remove_recordings("bo", "1.wav", typed)
    assert len(gallery.recordings("bo")) == 6


def test_a_renamed_speaker_keeps_their_scores_and_the_old_name_is_gone(path):
    gallery = Gallery(path)
    before = scores(gallery)
    gallery.rename("al", "Dionysia")
    gallery.rename("Dionysia", name := "zoë \udcff\0")  # As from a folder in another encoding.
    before[name] = before.pop("al")
    assert scores(Gallery(path)) == pytest.approx(before) and b"Dionysia" not in path.read_bytes()
    with pytest.raises(TorchVQError, match="--merge"):
        gallery.rename("bo", "cy")


def test_merged_speakers_are_as_if_enrolled_as_one(path, original, people):
    gallery = Gallery(path)
    gallery.remove_recordings("bo", "3.wav", "4.wav")
    gallery.enroll(people / "bo/[2-4].wav", "Bob")
    gallery.rename("Bob", "bo", merge=True)
    assert gallery.recordings("bo") == Gallery(original).recordings("bo")
    assert scores(gallery) == pytest.approx(scores(Gallery(original)), abs=1e-4)


def test_the_commands_list_remove_rename_and_merge(command, path):
    listed = command("list", path, "bo").succeeded().out.splitlines()[2:]
    assert [line.split()[1] for line in listed] == [f"{take}.wav" for take in range(5)]
    command("remove", path, "bo", "--recording", listed[0].split()[0], "--recording", "1.wav").succeeded()
    command("remove", path, "bo", "cy", "--recording", "2.wav").refused("one speaker")
    command("rename", path, "bo", "cy").refused("--merge")
    command("rename", path, "bo", "Bob").succeeded()
    command("rename", path, "di", "cy", "--merge").succeeded()
    assert [(entry.name, entry.recordings) for entry in Gallery(path).list()] == [("Bob", 3), ("al", 5), ("cy", 10)]


def test_a_note_gives_the_command_that_puts_it_right(command, path, people):
    notes = command("enroll", path, people / "bo", "--speaker=-it's $me").succeeded().err
    (line,) = [line for line in notes.splitlines() if "sound like one person" in line]
    command(*shlex.split(line.partition(": torchvq ")[2])).succeeded()
    assert Gallery(path).count() == len(NAMES)


def episode(name, voices, take):
    """Two voices, as a diarizer labels them."""
    soundfile.write(f"{name}.wav", np.concatenate([speak(0, voice, take, 12.0) for voice in voices]), RATE)
    rows = [f"SPEAKER {name} 1 {12 * n} 12 <NA> <NA> speaker_{n + 1} <NA> <NA>\n" for n in range(len(voices))]
    Path(f"{name}.rttm").write_text("".join(rows))
    return f"{name}.wav", "--labels", f"{name}.rttm"


def test_another_episodes_speaker_1_is_kept_apart(command):
    command("enroll", "voices", *episode("one", [0, 1], 0), "--recipe=paper").succeeded()
    command("rename", "voices", "speaker_2", "Bo").succeeded()
    second = episode("two", [2, 3], 1)
    assert "enrolled as speaker_1 (two)" in command("enroll", "voices", *second).succeeded().err
    assert "already enrolled: 2" in command("enroll", "voices", *second).succeeded().err
    best = [max(found := scores(Gallery("voices"), voice), key=found.get) for voice in range(4)]
    assert best == ["speaker_1", "Bo", "speaker_1 (two)", "speaker_2"]


def test_labels_of_two_files_stay_apart_and_one_label_can_be_picked(command):
    episode("one", [0, 1], 0), episode("two", [2, 3], 1)
    both = Path("one.rttm").read_text() + Path("two.rttm").read_text()
    Path("both.rttm").write_text(both.replace("speaker_2", "B"))
    done = Gallery(recipe="paper").enroll(["one.wav", "two.wav"], "B", labels="both.rttm")
    assert [speaker.name for speaker in done.speakers] == ["B", "B (two)"]
    assert done.kept_apart == [("B", "B (two)")]


def test_a_named_label_joins_its_speaker_and_another_voice_is_pointed_out(command, path):
    episode("one", [0, 2], 7)
    Path("one.rttm").write_text(Path("one.rttm").read_text().replace("speaker_1", "al").replace("speaker_2", "bo"))
    done = Gallery(path, false_accept=0.3).enroll("one.wav", labels="one.rttm")
    (doubt,) = done.misfiled
    recording = doubt.recording
    assert done.added == 2 and (recording.speaker, recording.file, recording.start) == ("bo", "one.wav", 12)
    assert doubt.sounds_like == "cy" and recording in Gallery(path).recordings("bo")


def cached(folder):
    return sorted(Path(folder).glob("**/*.features"))


def test_removal_from_a_run_empties_its_caches_and_names_its_reports(command, people, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("usual").absolute()))
    command("train", "data=folder", f"data.root={people}", "codebook=16", "run=run", "cache.folder=own").succeeded()
    command("evaluate", "run=run").succeeded()
    Path("own/notes.txt").touch()
    assert cached("own") and cached("usual")
    (reports,) = [line for line in command("remove", "run", "cy").succeeded().err.splitlines() if "reports" in line]
    assert not cached(".") and Path("own/notes.txt").exists()
    assert "split.json" in reports and "predictions.csv" in reports and "config.yaml" not in reports


def test_removal_from_any_gallery_purges_its_recordings_from_the_cache(command, people, path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("usual").absolute()))
    command("train", "data=synthetic", "data.speakers=2", "codebook=16", "run=other").succeeded()
    unrelated = cached("usual")
    command("train", "data=folder", f"data.root={people}", "codebook=16", "run=run").succeeded()
    assert cached("usual") != unrelated
    Gallery(path).remove("cy")
    assert cached("usual") == unrelated


class Samples(System):
    """Keeps the audio as it is, so that it can be looked for in the file, and reads it again for every score."""

    before_reading = staticmethod(lambda: None)

    def extract(self, waveforms):
        return Features.of({"samples": Ragged.pack([own[::8] for own in waveforms])}, torch.ones(len(waveforms)))

    def keep(self, speakers):
        return speakers

    def enroll(self, speakers, shared, losses):
        return {"starts": torch.stack([own[:200] for own in speakers["samples"].joined])}

    def calibrate(self, enrolled):
        return {}

    def revise(self, shared, calibration, change):
        return shared, calibration

    def scorer(self, enrolled):
        return Lengths(enrolled)


@dataclass
class Lengths(Scorer):
    """A speaker's score is their number of recordings."""

    enrolled: Enrolled

    def score(self, probes, top=None):
        Samples.before_reading()
        return self.enrolled.features_of(torch.arange(len(self.enrolled))).group_seconds.expand(len(probes), -1)


@dataclass(frozen=True)
class SamplesRecipe(Recipe):
    def build(self, compute):
        return Samples(self, compute)


@pytest.fixture
def plain(tmp_path, monkeypatch):
    paper = RECIPES["paper"]
    recipe = SamplesRecipe("samples", replace(paper.feature, sample_rate=RATE), paper.model, kept_seconds=60)
    monkeypatch.setitem(RECIPES._entries, "samples", recipe)
    return Gallery(tmp_path / "plain", recipe="samples")


def noise(seed, samples=RATE // 2):
    return np.random.default_rng(seed).normal(size=samples)


def test_nothing_of_a_removed_speaker_is_left_however_the_rows_have_moved(plain, tmp_path):
    chance, path = random.Random(0), tmp_path / "plain"
    names = [f"<speaker {number:03}>" for number in range(50)]
    for number, name in enumerate(names):
        plain.enroll(noise(number, chance.randrange(1600, 12_000)), name, rate=RATE)
    samples = dict(zip(names, store.read_all(path, CPU).speakers.features["samples"].joined))

    def traces(name):
        contents = path.read_bytes()
        pieces = [piece.numpy().tobytes() for piece in samples[name].split(16) if len(piece) == 16]
        return sum(piece in contents for piece in [name.encode(), *pieces])

    chance.shuffle(names)
    for name in names:
        assert traces(name) > 5
        plain.remove(name)
        assert traces(name) == 0
    assert list(tmp_path.iterdir()) == [path]


def test_a_change_reads_nobody_else_in_a_large_gallery(plain, monkeypatch):
    for number in range(3):
        plain.enroll(noise(number), f"s{number}", rate=RATE)
    monkeypatch.setattr(snapshot, "SMALL_GALLERY_SPEAKERS", 1)
    with monkeypatch.context() as patch:
        patch.delattr(Tables, "all_speakers")
        assert plain.enroll([noise(0), noise(5)], "new", rate=RATE).alike == [("new", "s0")]
        plain.rename("new", "s1", merge=True)
        plain.remove_recordings("s1", plain.recordings("s1")[0])
        plain.remove("s2")
    assert scores(plain) == {"s1": 2, "s0": 1}


def change_in_mid_query(monkeypatch, path):
    def change():
        monkeypatch.setattr(Samples, "before_reading", lambda: None)
        other = Gallery(path)
        other.remove("al")
        other.enroll(noise(2), "bo", rate=RATE)
        other.enroll([noise(3), noise(4), noise(5)], "cy", rate=RATE)

    monkeypatch.setattr(Samples, "before_reading", change)


@pytest.mark.parametrize("verb", ["identify", "held"])
def test_a_query_outlasts_a_change_to_the_speakers_that_it_reads(plain, tmp_path, monkeypatch, verb):
    plain.enroll(noise(0), "al", rate=RATE)
    plain.enroll(noise(1), "bo", rate=RATE)
    change_in_mid_query(monkeypatch, tmp_path / "plain")
    if verb == "identify":
        assert scores(plain) == {"cy": 3, "bo": 2}
    else:  # As a timeline holds its names.
        held = plain._enrolled()
        ((al, bo),) = held.scorer.score(held.system.extract([torch.ones(RATE)])).tolist()
        assert held.names == ["al", "bo"] and al < 0 and bo == 2
