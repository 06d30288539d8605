"""Which recipe a gallery gets, and a neural gallery's changes."""

import shutil

import pytest
import torch

from support import record, record_speakers
from tiny_encoder import tiny_encoder, tiny_encoder_folder  # noqa: F401
from torchvq import Gallery
from torchvq.gallery import store
from torchvq.kernels import Compute
from torchvq.systems import enrollment

NAMES = ["al", "bo", "cy"]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return record_speakers(tmp_path_factory.mktemp("people"), NAMES, range(3))


def contents_of(path):
    return store.read_all(path, Compute.choose("cpu"))


def test_without_the_encoder_a_new_gallery_is_classic_and_says_so_once(command, people):
    assert command("enroll", "voices", people / "al", "--speaker=al").succeeded().err.count("torchvq download") == 1
    again = command("enroll", "voices", people / "al", "--speaker=al", "--recipe=best").succeeded()
    assert "download" not in again.err and contents_of("voices").system.recipe.name == "classic"
    command("enroll", "voices", people, "--recipe=neural").refused("recipe=classic")
    command("enroll", "new", people, "--recipe=neural").refused("torchvq download")


@pytest.mark.usefixtures("tiny_encoder")
def test_a_neural_gallery_without_the_encoder_is_listed_and_never_changed(command, people, tmp_path, monkeypatch):
    assert "download" not in command("enroll", "voices", people).succeeded().err
    command("enroll", "voices", people, "--recipe=best").succeeded()
    command("enroll", "voices", people, "--recipe=classic").refused("recipe=neural")
    before = (tmp_path / "voices").read_bytes()
    monkeypatch.setenv("TORCHVQ_MODELS", str(tmp_path))
    clip = record("clip.wav", 0, 9)
    for verb, *rest in (["identify", clip], ["enroll", clip, "--speaker=al"], ["remove", "al"], ["rename", "al", "x"]):
        command(verb, "voices", *rest).refused("torchvq download")
    assert "al" in command("list", "voices").succeeded().out and (tmp_path / "voices").read_bytes() == before


@pytest.mark.usefixtures("tiny_encoder")
def test_changes_to_a_neural_gallery_train_nobody_else_and_are_undone_exactly(people, tmp_path, monkeypatch):
    gallery = Gallery(path := tmp_path / "voices")
    gallery.enroll(people)
    before = contents_of(shutil.copy(path, tmp_path / "before")).enrolled
    monkeypatch.setattr("torchvq.gallery.updates.train", None)
    gallery.enroll(record(tmp_path / "stray.wav", 5, 0), "al")
    gallery.enroll([record(tmp_path / f"{take}.wav", 6, take) for take in range(2)], "di")
    gallery.rename("di", "bo", merge=True)
    changed = contents_of(path)
    anew = enrollment.train(changed.system, changed.speakers)
    torch.testing.assert_close((changed.enrolled.stacked, changed.enrolled.shared), (anew.stacked, anew.shared))

    gallery.remove_recordings("al", "stray.wav")
    gallery.remove_recordings("bo", *{*gallery.recordings("bo")} - {*Gallery(tmp_path / "before").recordings("bo")})
    after = contents_of(path).enrolled
    torch.testing.assert_close((after.stacked, after.shared), (before.stacked, before.shared), rtol=0, atol=0)
