"""Awkward files, names and settings, through the `train` and `evaluate` commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import soundfile
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import ROOT, metrics_of, predictions_of, record, record_speakers

CAUSES = {
    "constant.wav": "digital silence",
    "empty.wav": "file is empty",
    "five-milliseconds.wav": "under 0.05 s of speech",
    "header-only.wav": "cut short: it holds 0 of",
    "nan.wav": "NaN",
    "text.mp3": "not audio",
    "zeros.wav": "digital silence",
}


def train(command, root, *settings):
    return command("train", "data=folder", f"data.root={root}", "codebook=16", "run=run", *settings)


def two_sides(root, names):
    record_speakers(Path(root, "enroll"), names, range(3))
    record_speakers(Path(root, "test"), names, [3])


def test_the_shared_formats_are_named_or_reported(command, data):
    train(command, data / "speechocean", "codebook=256").succeeded()
    for kind in ("wideband", "unusable"):
        shutil.copytree(data / "formats" / kind, f"other/test/9613/{kind}", copy_function=os.symlink)
    notes = command("evaluate", "run=run", "data.root=other").succeeded().err
    rows = {Path(row["file"]).name: row for row in predictions_of("run")}
    for name, cause in CAUSES.items():
        row = rows.pop(name)
        assert cause in row["error"] and not row["predicted"] and f"{name}: {row['error']}" in notes
    assert [name for name, row in rows.items() if row["predicted"] != "9613"] == [] and len(rows) == 18


def test_unusable_files_are_skipped_in_training_and_wrong_in_evaluation(command):
    two_sides("voices", ["al", "bo"])
    Path("voices/enroll/cy").mkdir()
    for name in ("enroll/al/bad.wav", "enroll/cy/bad.wav", "test/al/bad.wav"):
        Path("voices", name).write_text("not audio")
    notes = train(command, "voices").succeeded().err
    assert "al/bad.wav: is not audio" in notes and "2 of 8" in notes and "Speaker cy has no usable" in notes
    assert len(json.loads(Path("run/training.json").read_text())["skipped"]) == 2
    finished = command("evaluate", "run=run").succeeded()
    assert "2 of 3" in finished.out and "unusable (wrong)" in finished.out and "al/bad.wav" in finished.err
    assert (metrics_of("run")["speakers"], metrics_of("run")["unusable_trials"]) == (2, 1)


def test_a_recording_on_both_sides_is_caught_in_any_lossless_format(command):
    two_sides("voices", ["al", "bo"])
    shutil.copy("voices/enroll/al/0.wav", "voices/test/al/copy.wav")
    soundfile.write("voices/test/bo/copy.flac", *soundfile.read("voices/enroll/bo/1.wav", dtype="int16"))
    train(command, "voices").succeeded()
    notes = command("evaluate", "run=run").succeeded().err
    assert "copy.wav: the same recording" in notes and "copy.flac: the same recording" in notes
    assert (metrics_of("run")["trials"], metrics_of("run")["leaked_trials"]) == (2, 2)


def test_one_side_of_a_call_is_chosen(command):
    two_sides("voices", ["al", "bo"])
    other = soundfile.read(record("other.wav", 9, 0))[0]
    for path in Path("voices").rglob("*.wav"):
        samples, rate = soundfile.read(path)
        soundfile.write(path, list(zip(other, samples / 20)), rate)
    train(command, "voices", "data.channel=2").succeeded()
    assert "2 of 2" in command("evaluate", "run=run").succeeded().out


def test_names_stay_as_typed_and_stay_text(command):
    shown = {
        "007": "007",
        "19_198": "19_198",
        "José (1)": "José (1)",
        "=1+1": "'=1+1",
        'a,"b"': 'a,"b"',
        "<b>*x*|\x1b[2J\n": r"<b>*x*|\x1b[2J\n",
        os.fsdecode(b"caf\xe9"): r"caf\udce9",
    }
    for voice, name in enumerate(shown):
        for side, take in [("enroll", 0), ("enroll", 1), ("enroll", 2), ("test", 3)]:
            os.renames(record("new.wav", voice, take), Path("voices", side, name, f"{take}.wav"))
    odd = Path("voices/test/<b>*x*|\x1b[2J\n")
    record(odd / "confused.wav", 0, 4)
    (odd / "empty.wav").touch()
    train(command, "voices").succeeded()
    notes = command("evaluate", "run=run").succeeded().err
    assert r"\x1b[2J\n/empty.wav" in notes and len(notes.splitlines()) == 1
    assert {row["speaker"] for row in predictions_of("run")} == set(shown.values())
    assert {row["predicted"] for row in predictions_of("run")} <= {*shown.values(), ""}
    (table,) = EventAccumulator("run").Reload().Tensors("most_confused/text_summary")
    assert b"&#60;b&#62;&#42;x&#42;&#124;" in table.tensor_proto.string_val[0]


@pytest.mark.parametrize("name", ["my voices, é (1) [a=b]", "${x}", "19_198", "~no one's"])
def test_any_path_is_an_override(command, name):
    two_sides("voices", ["al", "bo"])
    os.rename("voices", name)
    train(command, name, f"run={name}.run", f"cache.folder={name}.cache").succeeded()
    for other_data in ([], [f"data.root={name}"]):
        assert "2 of 2" in command("evaluate", f"run={name}.run", *other_data).succeeded().out
    assert any(Path(f"{name}.cache").iterdir())


def test_a_path_that_is_not_utf8_can_be_read_but_not_written(command):
    two_sides("voices", ["al", "bo"])
    os.rename("voices", name := os.fsdecode(b"caf\xe9"))
    train(command, name).succeeded()
    assert "2 of 2" in command("evaluate", "run=run").succeeded().out
    train(command, name, f"run={name}.run").refused("UTF-8")


def test_a_tilde_is_the_home_folder(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    two_sides("home/voices", ["al", "bo"])
    train(command, "~/voices", "run=~/run").succeeded()
    assert "2 of 2" in command("evaluate", "run=~/run").succeeded().out and Path("home/run/metrics.json").exists()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("codebook=1000000000", "codebook"),
        ("feature.width=100000", "width"),
        ("feature.sample_rate=1000000000", "sample_rate"),
        ("feature.hop_ms=0", "hop_ms"),
        ("feature.frame_ms=inf", "frame_ms"),
        ("feature.filters=1000000000", "filters"),
        ("feature.silence=nan", "silence"),
        ("model.iterations=1000000000", "iterations"),
        ("data.speakers=1000000000", "data.speakers"),
        ("data.channel=0", "data.channel"),
        ("data.join=[1]", "data.join"),
        ("seed=1e30", "seed"),
        ("seed=-1", "seed"),
        ("codebook=${x}", "'x'"),
        ("cache=3", "cache"),
        ("device=3", "device"),
        ("backend=[1]", "backend"),
        ("model.name=[1]", "model"),
        ("~device=auto", "device"),
        ("-m codebook=range(1,1000000000)", "1,000 runs"),
        ("-m codebook=range(1,99) seed=range(99)", "codebook and seed"),
        ("-m codebook=range(9,1)", "codebook"),
        ("-m codebook=range(1,9,0)", "codebook"),
        ("-m codebook=interval(1,9)", "list the values"),
    ],
)
def test_an_absurd_setting_is_refused_before_any_work(command, settings, named):
    command("train", *settings.split()).refused(named)
    assert not Path("runs").exists()


def test_ctrl_c_is_prompt_and_leaves_no_run(command, tmp_path):
    command("train", "data.speakers=2", "codebook=5").succeeded()
    finished = set(Path("runs").iterdir())
    with subprocess.Popen(
        [sys.executable, ROOT / "train.py", "data.speakers=20000"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        try:
            while process.poll() is None and set(Path("runs").iterdir()) == finished:
                time.sleep(0.05)
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=5)[1], process.returncode) == ("interrupted\n", 130)
        finally:
            process.kill()
    assert set(Path("runs").iterdir()) == finished and "12 x 5" in command("evaluate").succeeded().out
