"""`timeline` and `listen`, with their files and tables.

Synthetic voices are much alike, so these talks reuse enrolled takes, and names do not hang on where the threshold lies.
The tests on real speech use other recordings.
"""

import csv
import io
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from pyannote.core import Segment
from pyannote.core import Timeline as Spans
from pyannote.database.util import load_rttm

from sounds import RATE, music, rumble
from support import record
from talks import Talk, assert_in_order, synthetic
from torchvq import Gallery, TorchVQError, UnusableAudio
from torchvq.audio import AudioFile
from torchvq.cli.shared.turn_files import as_rttm
from torchvq.cli.shared.turns import Timeline
from torchvq.diarization import speech
from torchvq.diarization.subtitles import Transcript
from torchvq.gallery.results import Turn

NAMES = {1: "José (1)", 3: "unknown", 5: "Ada", 7: "Bo", 9: "Cy"}
STRANGER = 12


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    for voice, name in NAMES.items():
        for take in range(3):
            record(folder / name / f"{take}.wav", voice, take, 5.0)
    return folder


@pytest.fixture(scope="module")
def voices(people, tmp_path_factory):
    path = tmp_path_factory.mktemp("timelines") / "voices.db"
    Gallery(path, recipe="classic").enroll(people)
    return path


@pytest.fixture(scope="module")
def talk():
    def said(voice, take):
        return NAMES.get(voice), synthetic(voice, take)

    noise = ("", 0.1 * rumble(0, 3))
    return Talk([("", music(0, 4)), said(1, 0), said(3, 0), noise, said(STRANGER, 0), said(5, 0), said(1, 1)])


def json_lines(finished):
    return [json.loads(line) for line in finished.out.splitlines()]


def test_turns_are_named_and_music_noise_and_a_stranger_are_not(voices, talk):
    gallery = Gallery(voices)
    turns = gallery.timeline(talk.samples, rate=RATE)
    assert talk.heard(turns) == talk.labels
    assert_in_order(turns, len(talk.samples) / RATE)
    threshold = gallery.identify(synthetic(1, 0), rate=RATE).threshold
    assert all((turn.score >= threshold) == (turn.speaker is not None) for turn in turns)
    with pytest.raises(UnusableAudio, match="no speech"):
        gallery.timeline(music(1), rate=RATE)


def test_the_paper_s_recipe_hears_at_its_own_rate(people, talk):
    gallery = Gallery(recipe="paper")
    gallery.enroll(people)
    for turns in (gallery.timeline(talk.samples, rate=RATE), list(gallery.listen(talk.samples, rate=RATE))):
        heard = talk.heard(turns)
        assert heard[0] == heard[3] == ""
        assert sum(found == label for found, label in zip(heard, talk.labels)) >= len(heard) - 2


def test_turns_go_on_across_stretches(voices, talk, monkeypatch):
    monkeypatch.setattr(speech, "STRETCH_FRAMES", speech.frames_in(8))
    monkeypatch.setattr(speech, "CUT_SEARCH_FRAMES", speech.frames_in(2))
    turns = Gallery(voices).timeline(talk.samples, rate=RATE)
    assert talk.heard(turns) == talk.labels
    assert [turn.speaker for turn in turns].count("José (1)") == 2


def test_the_command_s_forms_and_files_agree(command, voices, talk):
    arguments = ["timeline", voices, talk.write("a $talk$.wav")]
    found = json_lines(command(*arguments, "--json", "--rttm", "out.rttm", "--plot", "out.png").succeeded())
    assert talk.heard([Turn(**fields) for fields in found]) == talk.labels
    lines = [line.split(" ") for line in Path("out.rttm").read_text().splitlines()]
    assert {(len(fields), *fields[:3]) for fields in lines} == {(10, "SPEAKER", "a_$talk$", "1")}
    assert [float(fields[3]) + float(fields[4]) for fields in lines] == pytest.approx([t["end"] for t in found])
    assert {"José_(1)", "unknown_", "unknown"} <= {fields[7] for fields in lines}
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    rows = csv.DictReader(io.StringIO(command(*arguments, "--csv").out))
    assert [float(row["start"]) for row in rows] == [turn["start"] for turn in found]
    assert len(command(*arguments, "--rttm", "out.rttm").succeeded().out.splitlines()) == 2 + len(found)
    longest = json_lines(command(*arguments, "--talk-time", "--json"))[0]
    assert (longest["speaker"], longest["seconds"]) == ("José (1)", pytest.approx(10, abs=1.5))


def test_an_archive_is_searched_for_one_speaker(command, voices, talk):
    Path("archive").mkdir()
    talk.write("archive/talk.wav")
    soundfile.write("archive/other.wav", synthetic(3, 1), RATE)
    soundfile.write("archive/jingle.wav", music(1), RATE)
    (found,) = json_lines(command("timeline", voices, "archive", "--speaker", "Ada", "--json").succeeded())
    assert (found["file"], found["start"]) == ("archive/talk.wav", pytest.approx(talk.script[5][0], abs=0.7))
    assert command("timeline", voices, "archive/other.wav", "--speaker", "Ada") == (1, "", "Ada was not heard\n")
    status, out, err = command("timeline", voices, "archive", "--talk-time")
    assert status == 1 and "(all)" in out and "jingle.wav: holds no speech" in err


MISTAKES = [
    ("a.wav --rttm voices", "is not RTTM"),
    ("a.wav --rttm absent/a.rttm", "cannot be written"),
    ("a.wav --plot a.wav", ".png"),
    ("a.wav --plot a.png --rttm a.png", "a name of its own"),
    ("a.wav a.flac --plot a.png", "one recording"),
    ("a.wav a.flac --rttm a.rttm", "one name"),
    ("a.wav --speaker ada", "did you mean Ada"),
    ("a.wav --transcript a.srt", "--subtitles OUT"),
    ("a.wav --transcript a.srt --subtitles a.wav", "end the name with .srt"),
    ("a.wav --transcript a.srt --subtitles ./a.srt", "the transcript itself"),
    ("a.wav --transcript a.wav --subtitles b.srt", "a.wav"),
    ("absent.wav", "absent.wav"),
]


@pytest.mark.parametrize(("typed", "words"), MISTAKES)
def test_a_mistake_gets_one_clear_line_and_changes_nothing(command, voices, typed, words):
    shutil.copy(voices, "voices")
    for name in ("a.wav", "a.flac"):
        soundfile.write(name, synthetic(1, 0, 1), RATE)
    Path("a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command("timeline", "voices", *typed.split()).refused(words)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_names_that_rttm_would_merge_stay_apart():
    names = ["a b", "a_b", "a\u00a0b", "unknown", None]
    text = as_rttm([Timeline(AudioFile(Path("talk.wav")), [Turn(i, i + 1, name, 0) for i, name in enumerate(names)])])
    assert [line.split()[7] for line in text.splitlines()] == ["a_b_", "a_b", "a_b__", "unknown_", "unknown"]


def test_webvtt_gains_voices_and_loses_nothing(tmp_path):
    cues = [
        "WEBVTT\n\nNOTE kept\n\nSTYLE\n::cue { color: red }",
        "intro\n00:00.000 --> 00:04.000 line:0\n{}<i>Hello</i>\nthere",
        "00:00:04.000 --> 00:00:06.000\n{}Mostly the second",
        "00:07.000 --> 00:08.000\nA stranger",
        "00:09.000 --> 00:10.000\n[music]",
        "00:00.000 --> 00:01.000",
    ]

    def written(*tags):
        first, second = cues[1].format(tags[0]), cues[2].format(tags[1])
        return "\n\n".join([cues[0], first, second, *cues[3:]])

    (tmp_path / "a.vtt").write_text(written("", "<v Someone>"), "utf-8-sig", newline="\r\n")
    turns = [Turn(0, 4.5, "Ada", 3), Turn(4.5, 6, "<b> & -->", 3), Turn(7, 8, None, 0)]
    transcript = Transcript.read(tmp_path / "a.vtt")
    assert transcript.with_speakers(turns) == written("<v Ada>", "<v &lt;b&gt; &amp; --&gt;>")
    assert transcript.with_speakers([]) == written("", "<v Someone>")


def test_srt_gains_names(command, voices, talk):
    cues = "1\n00:00:01,000 --> 00:00:03,000\n♪\n\n2\n00:00:05,000 --> 00:00:09,000\n{}Olá\n"
    Path("in.srt").write_text(cues.format(""), "utf-16")
    command("timeline", voices, talk.write("talk.wav"), "--transcript", "in.srt", "--subtitles", "out.srt").succeeded()
    assert Path("out.srt").read_text("utf-8") == cues.format("José (1): ")
    assert "<i>" not in Transcript.read(Path("in.srt")).with_speakers([Turn(5, 9, "<i>", 3)])


def test_listening_names_each_turn_within_two_seconds_of_its_end(voices, talk):
    listener = Gallery(voices).listen(rate=RATE)
    turns, speaking = [], {}
    for tenth, chunk in enumerate(np.split(talk.samples, range(RATE // 10, len(talk.samples), RATE // 10)), 1):
        for turn in listener.push(chunk):
            assert tenth / 10 - turn.end <= 2
            turns.append(turn)
        if tenth in (35, 90, 280):
            speaking[tenth] = listener.current and listener.current.speaker
    turns += listener.finish()
    assert talk.heard(turns) == talk.labels
    assert_in_order(turns, len(talk.samples) / RATE)
    assert speaking == {35: None, 90: "José (1)", 280: "Ada"}
    assert listener.current is None and listener.finish() == []
    with pytest.raises(TorchVQError, match="has finished"):
        listener.push(talk.samples)


def test_listening_does_not_depend_on_the_chunk_size(voices, talk):
    gallery = Gallery(voices)
    samples = soxr.resample(talk.samples[3 * RATE : 15 * RATE], RATE, 44_100)
    whole = list(gallery.listen([samples], rate=44_100))
    assert len(whole) >= 2
    for size in (77, 50_001):
        assert list(gallery.listen(np.split(samples, range(size, len(samples), size)), rate=44_100)) == whole


def test_listening_holds_little_through_silence_and_a_long_turn(voices):
    listener = Gallery(voices).listen(rate=RATE)
    assert listener.push(np.zeros(40 * RATE)) == []
    assert len(listener._tracker._held.samples) < 3 * RATE
    (part,) = listener.push(np.tile(synthetic(5, 0), 8))
    assert len(listener._tracker._held.samples) < 11 * RATE
    (rest,) = listener.finish()
    assert (part.speaker, rest.speaker, part.end) == ("Ada", "Ada", rest.start)
    assert list(Gallery(voices).listen([], rate=RATE)) == []


def test_listening_follows_changes_to_the_gallery(voices, tmp_path):
    gallery = Gallery(shutil.copy(voices, tmp_path))
    listener = gallery.listen(rate=RATE)
    listener.push(synthetic(5, 0))
    gallery.remove("Bo")
    gallery.rename("Ada", "Zoë")
    assert [turn.speaker for turn in listener.push(synthetic(5, 1)[: 2 * RATE]) + listener.finish()] == ["Zoë"]


def test_the_command_prints_a_turn_while_the_pipe_is_still_open(voices):
    samples = np.concatenate([synthetic(5, 0), np.zeros(2 * RATE)])
    arguments = [sys.executable, "-m", "torchvq", "listen", voices, "-", "--rate", str(RATE), "--json"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        process.stdin.write((samples * 32_000).astype("<i2").tobytes())
        process.stdin.flush()
        line = process.stdout.readline()
        watchdog.cancel()
    assert json.loads(line)["speaker"] == "Ada"
    assert process.returncode == 0


@pytest.mark.parametrize("verb", ["timeline", "listen"])
def test_a_speaker_of_one_meeting_is_found_in_another_and_nobody_else_is(data, encoder, verb):
    reference = load_rttm(data / "meetings/reference.rttm")
    gallery = Gallery()
    gallery.enroll(data / "meetings/trn06.flac", "FEE083", labels=data / "meetings/reference.rttm")

    def named_in(excerpt):
        turns = getattr(gallery, verb)(data / f"meetings/{excerpt}.flac")
        return Spans([Segment(turn.start, turn.end) for turn in turns if turn.speaker])

    alone = reference["trn09"].label_timeline("FEE083").support().extrude(reference["trn09"].get_overlap())
    assert alone.crop(named_in("trn09")).duration() >= 0.85 * alone.duration()
    assert sum(named_in(excerpt).duration() for excerpt in ("trn07", "trn08")) <= 0.07 * 60
