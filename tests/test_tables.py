"""Manifests and label files, as people and programs write them, give the same speakers and spans."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from encoders import RATE, speech, with_soundfile, with_tracks
from support import metrics_of
from torchvq import TorchVQError
from torchvq.audio import Samples, load
from torchvq.corpora import DataSettings
from torchvq.corpora.table import parse_table
from torchvq.corpora.text import read_fields, read_text
from torchvq.gallery import inputs

TALK = np.concatenate([speech(4), speech(4, voice=1)])
SPANS = [("al", 0.5, 3.25), ("bo", 4, 8)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "b.wav", "my talk.v2.wav"):
        Path(name).write_bytes(with_soundfile("WAV", None, TALK))


def saved(text, encoding="utf-8"):
    Path("list").write_bytes(text.encode(encoding))
    return Path("list")


def manifest(text, **options):
    return DataSettings("csv", str(saved(text)), **options).read()


def spans(text, **options):
    return [(r.speaker, r.source.start, r.source.end) for r in manifest(text, **options).unassigned]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["Zoë", "a;Ñuño\r\nb;Œil €\rc;É\n", "1\tO\u2019Neil"])
def test_any_usual_encoding(text, encoding):
    assert read_text(saved(text, encoding)) == text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize("text", ['1 "a b" 0.5\n\n# note', "1,a b,0.5,", "1\ta b\t0.5\r\n", '1; "a b"; 0.5'])
def test_a_list_with_no_header(text):
    assert list(read_fields(saved(text))) == [(1, ["1", "a b", "0.5"])]


cell = st.text('ab ,;"\n', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell), max_size=5), st.sampled_from(",;\t"), st.sampled_from([0, csv.QUOTE_ALL]))
@settings(max_examples=200, deadline=None, derandomize=True)
def test_what_a_csv_writer_saves_is_read_back(rows, separator, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n").writerows([("x", "y"), *rows])
    table = parse_table(Path("list"), file.getvalue(), {"x": (), "y": ()}, "xy")
    assert [(row.cells["x"], row.cells["y"]) for row in table.rows] == rows


@given(st.lists(st.text('a ,"', max_size=6), min_size=1, max_size=6))
@settings(max_examples=200, deadline=None, derandomize=True)
def test_stray_quotes_between_tabs_lose_no_row(sentences):
    text = "x\tsentence\ty\n" + "".join(f"{n}\t{sentence}\t{n}\n" for n, sentence in enumerate(sentences))
    table = parse_table(Path("list"), text, {"x": (), "y": ()}, "xy")
    assert [row.cells for row in table.rows] == [{"x": str(n), "y": str(n)} for n in range(len(sentences))]


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,start,end\na.wav,al,0.5,3.25\na.wav,bo,4,8\nTotal,,4.5,11.25",
        "File;Speaker;Start (s);End (s)\na.wav;al;0,5;3,25\na.wav;bo;4 s;8",
        'path,speaker,offset,duration\na.wav,al,"0,5" ,2.75\na.wav,bo,4,4',
        "path,speaker,onset,offset\na.wav,al,.5,3.25\na.wav,bo,4,8e0",
        "path\tspeaker\tbegin\tstop\na.wav\tal\t00:00:00,500\t0:03.25\na.wav\tbo\t0:04\t0:00:08",
        "ID,duration,wav,start,stop,spk_id\n1,2.75,a.wav,8000,52000,al\n2,4.0,a.wav,64000,128000,bo",
        "path,speaker,start_ms,end_ms\na.wav,al,500,3250\na.wav,bo,4000,8000",
        "path,speaker,start,end\n,,ms,ms\na.wav,al,500,3250\na.wav,bo,4000,8000",
        '{"audio_filepath": "a.wav", "label": "al", "offset": 0.5, "duration": 2.75}\n\n'
        '{"label": "bo", "duration": 4, "offset": 4, "audio_filepath": "a.wav", "text": null}',
        json.dumps(
            [{"audio": {"path": "a.wav"}, "speaker_id": s, "start": a, "end": b} for s, a, b in SPANS], indent=1
        ),
    ],
)
def test_spans_in_a_manifest(text):
    assert spans(text) == SPANS


def test_a_duration_alone_is_no_span():
    assert spans("path,speaker,duration\na.wav,al,2") == [("al", 0, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,speaker,start,end\na.wav,al,500,4000", "line 2: .*lasts 8.0 s; for milliseconds or samples"),
        ("path,speaker,start,end\na.wav,al,0,900000", "line 2: .*lasts 8.0 s; correct"),
        ("path,speaker,start,end\na.wav,al,3,2", "line 2: .*later end"),
        ("path,speaker,start,end\na.wav,al,,2", "line 2: .*no start"),
        ("path,speaker,start,end\na.wav,al,2,", "line 2: .*no end"),
        ("path,speaker,offset,duration\na.wav,al,,2", "line 2: has no start"),
        ("path,speaker,start,end\na.wav,al,-1,2", "line 2: '-1' is not a time"),
        ("path,who,label\na.wav,al,Happy\nb.wav,bo,sad", "which column is the speaker"),
        ('{"path": "a.wav", "speaker": 1}\n{"path": ', "line 2: is not valid JSON"),
    ],
)
def test_a_manifest_that_is_unclear_says_why(text, message):
    with pytest.raises(TorchVQError, match=message):
        manifest(text)


def test_the_columns_are_named_and_can_be_chosen(caplog):
    text = "file_name,actor,label,Train or test\na.wav,al,happy,Train\nb.wav,al,sad,Test"
    corpus = manifest(text)
    assert [[r.speaker for r in side] for side in (corpus.enroll, corpus.test)] == [["al"], ["al"]]
    assert "actor as the speaker, Train or test as the split" in caplog.text
    assert manifest(text, speaker_column="Label").test[0].speaker == "sad"
    with pytest.raises(TorchVQError, match="no column voice, only file_name, actor"):
        manifest(text, speaker_column="voice")


def test_validation_rows_are_tested_only_where_no_others_are(caplog):
    text = "path,speaker,split\na.wav,al,train\nb.wav,al,dev\n"
    assert [r.source.path.name for r in manifest(text).test] == ["b.wav"] and not caplog.text
    assert [r.source.path.name for r in manifest(text + "my talk.v2.wav,al,test").test] == ["my talk.v2.wav"]
    assert "validation rows are left out" in caplog.text


def test_a_run_keeps_its_spans_and_track(command):
    takes = [(voice, speech(3, voice, take)) for take in range(4) for voice in (0, 1)]
    talk = np.concatenate([samples for _, samples in takes])
    Path("talk.mkv").write_bytes(with_tracks("matroska", "pcm_s16le", [[(0, 0 * talk)], [(0, talk)]]))
    rows = [f"talk.mkv,{voice},{3 * at},{3 * at + 3}" for at, (voice, _) in enumerate(takes)]
    saved("\n".join(["path,speaker,start,end", *rows]))
    command("train", "data=csv", "data.root=list", "data.track=2", "codebook=64", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["correct"] == 2


def test_the_shared_tables(data):
    def speakers(name):
        names = [r.speaker for r in DataSettings("csv", str(data / "faults/tables" / name)).read().unassigned]
        return {name: names.count(name) for name in names}

    assert speakers("windows-1252.csv") == speakers("utf-16.txt") == {"Zoë": 7, "José": 7, "Renée": 7}
    assert speakers("quotes.tsv") == speakers("emotion-label.csv") == {"0104": 7, "1362": 7, "2061": 7}
    assert speakers("spans.csv") == {"2061": 1, "1362": 1}


def labelled(text, audio="my talk.v2.wav", speaker=None):
    recordings = inputs.labelled(audio, speaker, RATE, labels=saved(text))
    return [(r.speaker, *span) for r in recordings for span in r.source.spans]


def rttm(*turns, recording="my_talk.v2"):
    return "".join(f"SPEAKER {recording} 1 {a} {b - a} <NA> <NA> {name} <NA> <NA>\n" for name, a, b in turns)


OVERLAPPING = [("al", 0.5, 2), ("al", 1.5, 4), ("bo", 3.25, 8)]


@pytest.mark.parametrize(
    "text",
    [
        ";; A comment\n" + rttm(("cy", 0, 8), recording="a") + rttm(*OVERLAPPING),
        "SPKR-INFO x 1 <NA> <NA> <NA> unknown al <NA>\n" + rttm(*OVERLAPPING, recording="My Talk.v2.mp3"),
        rttm(*OVERLAPPING, recording="<NA>").replace("al <NA>", "al 0.9"),
        rttm(*SPANS, ("unknown", 0, 0.5)),
        "0,500000\t4,000000\tal\r\n\\\t100,0\t900,0\r\n1\t1\ta cough\r\n3,25\t8\tbo\r\n",
        "Episode 1\n0,5 4 al\n3,25 8,0 bo",
        "0.5,4,al\n3.25,8,bo",
        "Name;Start;End\nal;0:00,5;0:04\nbo;3,25;8",
        "file,speaker,start,duration\nx\\my talk.v2.wav,al,0.5,3.5\nx\\my talk.v2.wav,bo,3.25,4.75\na.wav,cy,0,8",
    ],
)
def test_labels_give_what_each_says_alone_in_that_recording(text):
    assert labelled(text) == SPANS
    assert labelled(text, speaker="bo") == SPANS[1:]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 14), st.integers(1, 6)), min_size=1, max_size=6))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_labelled_audio_is_the_samples_that_one_speaker_has(turns):
    half = RATE // 2
    talks = {name: np.zeros(len(TALK), bool) for name, _, _ in turns}
    for name, start, length in turns:
        talks[name][start * half : (start + length) * half] = True
    alone = {name: TALK[own & (sum(talks.values()) == 1)] for name, own in talks.items()}
    expected = {name: load(Samples(own, RATE), RATE).digest for name, own in alone.items() if len(own)}
    labels = saved(rttm(*((name, start / 2, min(8, (start + length) / 2)) for name, start, length in turns)))
    if expected:
        recordings = inputs.labelled(TALK, None, RATE, labels=labels)
        assert {r.speaker: load(r.source, RATE).digest for r in recordings} == expected
    else:
        with pytest.raises(TorchVQError, match="never speaks alone"):
            inputs.labelled(TALK, None, RATE, labels=labels)


def test_one_label_file_serves_several_recordings(caplog):
    text = rttm(SPANS[0], recording="a") + rttm(SPANS[1], recording="b")
    assert labelled(text, ".") == SPANS and "my talk.v2.wav: has no labels" in caplog.text
    for name in ("x", "y"):
        os.renames("a.wav" if name == "x" else "b.wav", f"{name}/a.wav")
    assert labelled("path,speaker,start,end\nx/a.wav,al,0.5,3.25\ny/a.wav,bo,4,8", "y/a.wav") == SPANS[1:]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (rttm(*SPANS), {"audio": "a.wav"}, "describes my_talk.v2, not a.wav"),
        (rttm(*SPANS), {"speaker": "cy"}, "no label cy; choose one of al, bo"),
        (rttm(*SPANS) + "SPEAKER my_talk.v2 1 3", {}, "line 3: is not RTTM"),
        (rttm(*SPANS) + rttm(*SPANS, recording="a"), {"audio": TALK}, "describes a, my_talk.v2"),
        ("0\t1\tal", {"audio": "."}, "which recording"),
        ("0\t1\tal\n2\t3\t", {}, "line 2: the label is empty"),
        ("0\t1\tal\n3\t2\tbo", {}, "line 2: ends before"),
        ("n/a\t1.5\tal\n2\t3\tbo", {}, "line 1: 'n/a' is not a time"),
        ("start,end\n0,1", {}, "no column speaker"),
        ("speaker,start\nal,1", {}, "no column end"),
        ("", {}, "holds no labels"),
    ],
)
def test_faulty_labels_are_named(text, options, message):
    with pytest.raises(TorchVQError, match=message):
        labelled(text, **options)


def test_spans_under_unknown_headings_are_not_ignored():
    text = "path,speaker,take,t0,t1\na.wav,al,9,0,2\na.wav,al,9,2.5,4\n"
    with pytest.raises(TorchVQError, match=r"data\.start_column=t0 data\.end_column=t1"):
        manifest(text)
    assert spans(text, start_column="t0", end_column="t1") == [("al", 0, 2), ("al", 2.5, 4)]
    assert spans("path,speaker,valence,arousal\na.wav,al,1,2\na.wav,al,4,3\n") == [("al", 0, None)]


@pytest.mark.parametrize(("layout", "root", "remedy"), [("csv", ".", "data=folder"), ("folder", "a.wav", "data=csv")])
def test_a_root_of_the_other_kind_names_its_layout(layout, root, remedy):
    with pytest.raises(TorchVQError, match=f"use {remedy}"):
        DataSettings(layout, root).read()
