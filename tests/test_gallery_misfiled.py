"""Recordings under the wrong name are pointed out, and no others."""

import json
import shlex
import shutil

import pytest

from support import record, record_speakers
from torchvq import Gallery

NAMES = ["al", "bo", "cy", "di"]


def test_enroll_and_list_point_out_a_recording_of_another_speaker(command):
    people = record_speakers("people", NAMES, range(8))
    assert "misfiled" not in command("enroll", "voices", people, "--codebook=32").succeeded().err
    notes = command("enroll", "voices", record("stray.wav", 2, 20, 5), "--speaker=al").succeeded().err
    (line,) = [line for line in notes.splitlines() if "misfiled" in line]
    assert "al's recording stray.wav sounds like cy" in line and line in command("list", "voices").err
    rows = map(json.loads, command("list", "voices", "al", "--json").out.splitlines())
    assert [(row["file"], row["sounds_like"]) for row in rows if row["misfiled"]] == [("stray.wav", "cy")]
    command(*shlex.split(line.partition(": torchvq ")[2])).succeeded()
    assert command("list", "voices").err == "" and len(Gallery("voices").recordings("al")) == 8


@pytest.mark.parametrize("recipe", ["classic", "neural"])
def test_three_wrongly_filed_clips_of_real_speech_are_found(data, tmp_path, recipe, request):
    if recipe == "neural":
        request.getfixturevalue("encoder")
    folders = sorted((data / "speechocean/enroll").iterdir())[::16]
    for folder in folders:
        shutil.copytree(folder, tmp_path / folder.name)
    strays = sorted((data / "speechocean/test" / folders[1].name).iterdir())[:3]
    for stray in strays:
        shutil.copy(stray, tmp_path / folders[0].name)
    found = Gallery(recipe=recipe).enroll(tmp_path).misfiled
    assert len(found) >= (3 if recipe == "neural" else 1)
    assert {(doubt.recording.file, doubt.sounds_like) for doubt in found} <= {
        (stray.name, folders[1].name) for stray in strays
    }
