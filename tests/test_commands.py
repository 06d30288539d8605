"""The everyday commands: what they print, and their exit statuses."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from support import record, record_speakers
from torchvq import Gallery
from torchvq.cli import main as cli

# In the order of their voices.
NAMES = ["007", "José (1)", "=1+1", "unknown", "-x", "$x^$\x1b[2J\n"]
STRANGER = 7


def json_lines(finished):
    return [json.loads(line) for line in finished.out.splitlines()]


def csv_rows(finished):
    return list(csv.DictReader(io.StringIO(finished.out)))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return record_speakers(tmp_path_factory.mktemp("people"), NAMES, range(7))


@pytest.fixture(scope="module")
def voices(people, tmp_path_factory):
    """Shared: tests that change it take a copy."""
    Gallery(path := tmp_path_factory.mktemp("gallery") / "voices.db").enroll(people)
    return path


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [record(folder / f"{voice}.wav", voice, 9, 5) for voice in range(len(NAMES))]


def test_a_first_session(command):
    enrolled = command("enroll", "voices", record_speakers("people", ["al", "bo", "cy"], range(5))).succeeded()
    assert [line.split()[0] for line in enrolled.out.splitlines()[2:]] == ["al", "bo", "cy"]
    assert "added: 15" in enrolled.err and "needs more" not in enrolled.out
    Path("empty.wav").touch()
    added = command("enroll", "voices", "--speaker", "di", record("di.wav", 3, 0), "empty.wav").succeeded()
    assert "needs more" in added.out and "skipped empty.wav" in added.err
    assert "already enrolled: 15" in command("enroll", "voices", "people").succeeded().err
    unseen = [record("new.wav", 2, 20, 6), record("stranger.wav", STRANGER, 20, 6)]
    table = command("identify", "voices", *unseen, "--backend", "torch", "--false-accept", 0.2).succeeded().out
    assert [line.split()[:2] for line in table.splitlines()[2:]] == [["new.wav", "cy"], ["stranger.wav", "(unknown)"]]
    assert "speakers left: 3" in command("remove", "voices", "bo").succeeded().err
    listed = json_lines(command("list", "voices", "--json").succeeded())
    assert [(line["speaker"], line["recordings"]) for line in listed] == [("al", 5), ("cy", 5), ("di", 1)]
    command("remove", "voices", "al", "cy", "di").succeeded()
    assert command("list", "voices") == (0, "", "voices has no speakers.\n")


def test_a_name_or_a_recording_given_twice_is_noted(command):
    command("enroll", "voices", record("a.wav", 0, 0), "--speaker=Ada", "--recipe=paper").succeeded()
    notes = command("enroll", "voices", "a.wav", "--speaker=ada ").succeeded().err
    assert "differ only in case or spacing" in notes and "sound like one person" in notes


def test_a_training_run_is_a_gallery(command, people, clips):
    command("train", "data=folder", f"data.root={people}", "codebook=32", "run=run").succeeded()
    (answer,) = json_lines(command("identify", "run/", clips[1], "--json").succeeded())
    assert answer["candidates"][0]["speaker"] == NAMES[1]
    command("enroll", "run", record("new.wav", 9, 0), "--speaker=new").succeeded()
    assert len(Gallery("run/gallery.db").list()) == len(NAMES) + 1


def test_identify_goes_on_past_an_unusable_file_in_every_form(command, voices, clips):
    record("=new.wav", STRANGER, 20, 6)
    arguments = ["identify", voices, "missing.wav", "=new.wav", clips[0].parent, "--top", 2]
    table, as_json, as_csv = (command(*arguments, *form) for form in ([], ["--json"], ["--csv"]))
    for finished in (table, as_json, as_csv):
        assert finished.status == 1 and finished.err.startswith("unusable missing.wav: cannot be read")
        assert "\x1b" not in finished.out and len(finished.err.splitlines()) == 1

    missing, stranger, *answers = json_lines(as_json)
    assert list(missing) == ["file", "error"] and list(stranger) == ["file", "speaker", "candidates"]
    assert (
        stranger["speaker"] is None and [list(found) for found in stranger["candidates"]] == [["speaker", "score"]] * 2
    )
    assert [(line["file"], line["candidates"][0]["speaker"]) for line in answers] == [*zip(map(str, clips), NAMES)]

    missing, stranger, *rows = csv_rows(as_csv)
    assert list(stranger) == ["file", "speaker", "candidate_1", "score_1", "candidate_2", "score_2", "error"]
    assert missing["error"] and (stranger["file"], stranger["speaker"], stranger["error"]) == ("'=new.wav", "", "")
    assert [row["candidate_1"] for row in rows] == ["007", "José (1)", "'=1+1", "unknown", "'-x", r"$x^$\x1b[2J\n"]
    assert [float(row["score_2"]) for row in rows] == [line["candidates"][1]["score"] for line in answers]

    lines = table.out.splitlines()
    assert len(lines) == 4 + len(NAMES) and "(unusable)" in lines[2] and "(unknown)" in lines[3]


def test_verify_tells_match_no_match_and_error_apart(command, voices, clips):
    unseen = [record(f"{take}.wav", 4, take, 6) for take in range(20, 25)]
    claims = [command("verify", voices, "--json", "--", NAMES[4], clip) for clip in unseen]
    matches = [json_lines(claim)[0] for claim in claims if claim.status == 0]
    assert len(matches) >= 4 and all(line["match"] and line["score"] >= line["threshold"] for line in matches)
    decomposed = unicodedata.normalize("NFD", NAMES[1])
    assert json_lines(command("verify", voices, decomposed, clips[1], "--json"))[0]["speaker"] == NAMES[1]
    wrong = command("verify", voices, "--", "-x", clips[1])
    assert wrong.status == 1 and "no match" in wrong.out
    shutil.copy(voices, "twins")
    command("enroll", "twins", *(record(f"twin/{take}.wav", 4, take) for take in range(30, 37)), "--speaker=twin")
    claims = [command("verify", "twins", "--false-accept=0.9", "--", name, unseen[0]) for name in (NAMES[4], "twin")]
    beaten = max(claims)
    assert beaten.status == 1 and "another speaker fits better" in beaten.out
    command("verify", voices, "007", "missing.wav").refused("missing.wav")


MISTAKES = [
    ("identfy voices a.wav", "invalid choice"),
    ("identify voices a.wav --speaker al", "see torchvq identify --help"),
    ("identify voices", "required: PATH"),
    ("identify a.wav voices", "give the gallery's path first"),
    ("identify absent a.wav", "absent: does not exist"),
    ("identify voices a.wav --json --csv", "not allowed"),
    ("identify voices a.wav --backend jax", "backend=jax"),
    ("enroll new corpus/enroll --recipe fast", "classic"),
    ("identify voices a.wav --channel 0", "channel=0"),
    ("verify voices a.wav 007", "order of the arguments"),
    ("verify voices 07 a.wav", "did you mean 007"),
    ("enroll corpus voices", "corpus: is a folder"),
    ("enroll new/ corpus/enroll", "new/: is a folder"),
    ("enroll a.wav/new corpus/enroll", "a.wav/new: cannot be read"),
    (f"enroll {'n' * 252} corpus/enroll", "could not be written"),
    ("enroll voices a.wav", "--speaker NAME"),
    ("enroll voices corpus/enroll/al", "--speaker NAME"),
    ("enroll voices corpus", "give corpus/enroll"),
    ("enroll voices absent", "no such file or folder"),
    ("enroll voices corpus/enroll --model gmm", "was made with"),
    ("enroll voices corpus/enroll --recipe paper", "was made with"),
    ("remove voices 007 nobody", "has no speaker nobody"),
    ("remove absent/voices 007", "does not exist"),
]


@pytest.mark.parametrize(("typed", "words"), MISTAKES, ids=[typed[:50] for typed, _ in MISTAKES])
def test_a_mistake_gets_one_clear_line_and_changes_nothing(command, voices, typed, words):
    shutil.copy(voices, "voices")
    for path in ("a.wav", "corpus/enroll/al/0.wav", "corpus/test/al/0.wav"):
        record(path, 0, 0, 1)
    command(*typed.split()).refused(words)
    assert Path("voices").read_bytes() == voices.read_bytes()
    assert set(os.listdir()) == {"a.wav", "corpus", "voices"}


def test_help_has_examples_and_does_not_import_torch():
    script = "import sys; from torchvq.cli import main as cli\n"
    script += "assert not any(cli.run([*verb.split(), '--help']) for verb in ['', *cli.find_commands()])\n"
    script += "assert not {'torch', 'numpy', 'hydra'} & set(sys.modules)"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("examples:") == 1 + len(cli.find_commands())


def test_options_may_stand_between_file_names(command, voices, clips):
    answers = json_lines(command("identify", "--top", 1, voices, clips[0], "--json", clips[1]).succeeded())
    assert [(line["file"], len(line["candidates"])) for line in answers] == [(str(clips[0]), 1), (str(clips[1]), 1)]


def test_a_process_of_its_own_has_the_status_and_survives_a_narrow_encoding(voices, clips):
    arguments = [sys.executable, "-m", "torchvq", "verify", voices, NAMES[1], clips[0]]
    finished = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (finished.returncode, finished.stderr) == (1, "") and r"Jos\xe9" in finished.stdout


def test_a_reader_that_leaves_early_is_no_crash(voices, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli.run(["list", str(voices)]) == 2
    assert capsys.readouterr().err == ""


def test_every_format_finds_its_speaker_and_every_unusable_file_is_reported(command, data):
    command("enroll", "voices", data / "speechocean/enroll").succeeded()
    for kind in ("wideband", "telephone"):
        answers = json_lines(command("identify", "voices", data / "formats" / kind, "--json").succeeded())
        found = {Path(line["file"]).name: line["candidates"][0]["speaker"] for line in answers}
        assert found == dict.fromkeys(os.listdir(data / "formats" / kind), "9613")
    finished = command("identify", "voices", unusable := data / "formats/unusable", "--json")
    causes = {Path(line["file"]).name: line["error"] for line in json_lines(finished)}
    assert finished.status == 1 and set(causes) == set(os.listdir(unusable))
    assert all(f"{name}: {cause}" in finished.err for name, cause in causes.items())
