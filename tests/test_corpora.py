from pathlib import Path

import numpy as np
import pytest

from support import record, record_speakers
from torchvq import TorchVQError, audio
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import join_trials
from torchvq.corpora.synthetic import speak
from torchvq.torchaudio_import import torchaudio


def read(name, root, seed=0, **settings):
    return DataSettings(name, str(root), **settings).read().split(0.3, seed)


def listing(recordings):
    return [(recording.speaker, recording.source.path.name) for recording in recordings]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_a_folder_is_split_by_seed_and_a_lone_file_is_enrolled(tmp_path):
    touch(tmp_path, "bo/only.wav", *(f"al/{n}.wav" for n in range(10)))
    corpus = read("folder", tmp_path)
    assert len(corpus.test) == 3 and ("bo", "only.wav") in listing(corpus.enroll)
    assert len(set(listing(corpus.enroll + corpus.test))) == 11
    assert corpus == read("folder", tmp_path) != read("folder", tmp_path, seed=1)


def test_enroll_and_test_folders_are_kept(tmp_path):
    touch(tmp_path, "Enroll/al/1.wav", "Enroll/bo/2.wav", "TEST/al/3.wav")
    corpus = read("folder", tmp_path)
    assert listing(corpus.enroll) == [("al", "1.wav"), ("bo", "2.wav")] and listing(corpus.test) == [("al", "3.wav")]


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_follows_the_paper(tmp_path, case):
    sentences = ["sa1", "sa2", "sx10", "sx11", "sx12", "sx13", "sx14", "si500", "si600", "si700"]
    for voice, folder in enumerate(["train/dr1/fcjf0", "test/dr2/mabw0"]):
        for take, sentence in enumerate(sentences):
            path = record(tmp_path / case(f"{folder}/{sentence}.wav"), voice, take, 0.3, format="NIST")
            touch(path.parent, path.name + ".wav", case(f"{sentence}.phn"))
    corpus = read("timit", tmp_path)
    trials = join_trials(corpus.test, 3)
    assert len(corpus.enroll) == 14 and [trial.speaker for trial in trials] == ["FCJF0", "MABW0"]
    assert [source.path.name.lower() for source in trials[0].sources] == ["si500.wav", "si600.wav", "si700.wav"]
    assert len(audio.load(trials[0].sources[0], 8000).samples) == 2400


def test_librispeech_tests_on_other_chapters(tmp_path):
    touch(tmp_path, *(f"dev-clean/19/{c}/19-{c}-000{n}.flac" for c in (198, 227, 300) for n in range(3)))
    touch(tmp_path, "dev-clean/19/198/19-198.trans.txt", *(f"dev-clean/26/495/26-495-000{n}.flac" for n in range(3)))
    corpus = read("librispeech", tmp_path)
    enrolled, tested = ({name.rsplit("-", 1)[0] for _, name in listing(side)} for side in (corpus.enroll, corpus.test))
    assert enrolled & tested == {"26-495"} and len(tested) == 2 and len(corpus.test) == 4


def test_librispeech_downloads_only_on_request(tmp_path, monkeypatch):
    def download(root, subset, download):
        touch(root, f"LibriSpeech/{subset}/19/198/19-198-0001.flac")

    monkeypatch.setattr(torchaudio.datasets, "LIBRISPEECH", download)
    with pytest.raises(TorchVQError, match=r"data\.download=true"):
        read("librispeech", tmp_path)
    assert listing(read("librispeech", tmp_path / "new", download=True).enroll) == [("19", "19-198-0001.flac")]


def test_kaldi_segments(tmp_path):
    record(tmp_path / "audio/a call.wav", 0, 0, subtype="FLOAT")
    folder = tmp_path / "data/all"
    folder.mkdir(parents=True)
    (folder / "wav.scp").write_text("call audio/a call.wav\r\n\r\n")
    (folder / "segments").write_text("one call 0 1\ntwo\tcall 1.5 2.75\n")
    (folder / "utt2spk").write_text("one 007\ntwo bo\n")
    first, second = read("kaldi", folder).enroll
    assert (first.speaker, second.speaker) == ("007", "bo")
    np.testing.assert_array_equal(next(second.source.blocks())[0][:, 0], speak(0, 0, 0)[24_000:44_000])


def test_a_kaldi_pipe_is_never_run(tmp_path):
    (tmp_path / "wav.scp").write_text(f"one touch {tmp_path}/ran |\n")
    (tmp_path / "utt2spk").write_text("one al\n")
    with pytest.raises(TorchVQError, match=r"wav\.scp, line 1: .*never runs"):
        read("kaldi", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_manifest_with_a_split(tmp_path):
    record_speakers(tmp_path, ["al"], [0, 1])
    Path(tmp_path, "list.csv").write_text("path,speaker,split\nal/0.wav,007,enroll\nal/1.wav,007,test\n")
    corpus = read("csv", tmp_path / "list.csv")
    assert listing(corpus.enroll) == [("007", "0.wav")] and listing(corpus.test) == [("007", "1.wav")]


def test_synthetic_voices_repeat_and_differ():
    assert np.array_equal(speak(0, 1, 2), speak(0, 1, 2))
    assert not any(np.allclose(speak(0, 1, 2), speak(*other)) for other in [(1, 1, 2), (0, 2, 2), (0, 1, 3)])
