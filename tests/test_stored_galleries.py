"""Galleries and runs that releases wrote must keep opening. They are asked about takes that they never heard."""

import shutil

import pytest

from galleries import FOLDER, NAMES, stored_gallery
from support import metrics_of
from torchvq import Gallery, TorchVQError
from torchvq.corpora.synthetic import RATE, speak

STORED = sorted(path.stem for path in FOLDER.glob("*.xz") if not path.stem.endswith(".tar"))


def heard_right(gallery, names=NAMES):
    """Of four clips of each voice."""
    clips = [(name, speak(0, voice, take, 10.0)) for voice, name in enumerate(names) for take in range(20, 24)]
    return sum(gallery.identify(clip, rate=RATE).candidates[0].speaker == name for name, clip in clips)


@pytest.mark.parametrize("stored", STORED)
def test_a_stored_gallery_answers_untouched_and_its_first_change_loses_nothing(stored, tmp_path, request):
    if "neural" in stored:
        request.getfixturevalue("encoder")
    path = stored_gallery(stored, tmp_path)
    before = path.read_bytes()
    gallery = Gallery(path)
    speakers = gallery.list()
    answer = gallery.identify(speak(0, 2, 22, 10.0), rate=RATE)
    assert [speaker.name for speaker in speakers] == sorted(NAMES) and heard_right(gallery) >= 8
    with pytest.raises(TorchVQError, match="has no speaker"):
        gallery.remove("nobody")
    assert path.read_bytes() == before

    gallery.rename("007", "008")
    converted = Gallery(path)
    assert path.read_bytes().startswith(b"SQLite") and list(tmp_path.iterdir()) == [path]
    assert converted.list()[1:] == speakers[1:] and len(converted.recordings("008")) == speakers[0].recordings
    scores = [found.score for found in converted.identify(speak(0, 2, 22, 10.0), rate=RATE).candidates]
    assert scores == [found.score for found in answer.candidates]


@pytest.mark.parametrize("stored", ["v2-paper-hmm.safetensors", "v2-best-gmm.safetensors"])
def test_a_stored_gallery_grows_and_knows_its_recordings(stored, tmp_path):
    gallery = Gallery(stored_gallery(stored, tmp_path))
    assert gallery.enroll(speak(0, 0, 0, 4.0), "007", rate=RATE).repeated == 1
    gallery.enroll([speak(0, 3, take, 4.0) for take in range(4)], "new", rate=RATE)
    assert heard_right(gallery, [*NAMES, "new"]) >= 10
    first, *others = gallery.recordings("Ada")
    gallery.remove_recordings("Ada", first.id)
    assert first.file == "" and gallery.recordings("Ada") == others


def test_a_damaged_gallery_of_version_2_is_refused(tmp_path):
    path = stored_gallery("v2-paper-lbg.safetensors", tmp_path)
    path.write_bytes(path.read_bytes()[:-4] + b"flip")
    with pytest.raises(TorchVQError, match="is damaged"):
        Gallery(path)


def test_a_stored_run_is_evaluated_and_changed(command):
    shutil.unpack_archive(FOLDER / "v2-run.tar.xz", filter="data")
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["accuracy"] >= 0.8
    assert "split.json" in command("remove", "run", "synthetic-0001").succeeded().err
    command("evaluate", "run=run").succeeded()
    assert Gallery("run").count() == 2
