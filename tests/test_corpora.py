import tarfile
from pathlib import Path

import numpy as np
import pytest

from support import record, record_speakers
from torchvq import TorchVQError, audio
from torchvq.core.torchaudio_import import torchaudio
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import join_trials
from torchvq.corpora.synthetic import speak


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


@pytest.mark.parametrize("by", ["torchvq", "another program"])
def test_an_interrupted_unpack_is_not_taken_for_the_corpus(tmp_path, monkeypatch, by):
    root, extract = tmp_path / "root", tarfile.TarFile.extract

    def fetch(url, archive, hash_prefix):
        fetched.append(url)
        with tarfile.open(archive, "w:gz") as tar:
            for take in range(10):
                name = f"LibriSpeech/dev-clean/19/198/19-198-{take:04}.flac"
                tar.add(record(tmp_path / name, 0, take, 0.3), name)

    def interrupted(tar, member, folder):
        if member.name.endswith("3.flac"):
            raise KeyboardInterrupt
        extract(tar, member, folder)

    fetched = []
    root.mkdir()
    monkeypatch.setattr(torchaudio.datasets.librispeech, "download_url_to_file", fetch)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tarfile.TarFile, "extract", interrupted)
        if by == "torchvq":
            read("librispeech", root, download=True)
        torchaudio.datasets.LIBRISPEECH(root, "dev-clean", download=True)
    with pytest.raises(TorchVQError, match=r"data\.download=true"):
        read("librispeech", root)
    for download in (True, False):
        assert len(DataSettings("librispeech", str(root), download=download).read().unassigned) == 10
    assert len(fetched) == 1 and sorted(path.name for path in root.iterdir()) == ["LibriSpeech", "dev-clean.tar.gz"]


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


def found(root, **settings):
    corpus = DataSettings("folder", str(root), **settings).read()
    return [(r.speaker, str(r.source.path.relative_to(root))) for r in corpus.enroll + corpus.test + corpus.unassigned]


def test_strays_are_ignored_and_every_kind_of_media_is_found(tmp_path, caplog):
    media = ["al/A.WAV", "al/b.Mp3", "al/c.amr", "al/d.MOV", "al/id1/video.wav/e.m4a"]
    touch(tmp_path, *media, "al/._A.WAV", "al/.DS_Store", "al/A.txt", "__MACOSX/al/A.WAV", "README", ".git/x.wav")
    assert found(tmp_path) == [("al", name) for name in media] and not caplog.text


def test_links_are_followed_but_never_in_circles_or_to_another_speaker(tmp_path, caplog):
    root = tmp_path / "voices"
    touch(tmp_path, "voices/al/1.wav", "voices/bo/1.wav", "disk/cy/1.wav", "disk/more/2.wav")
    links = {"cy": "../disk/cy", "al/more": "../../disk/more", "al/gone.wav": "absent", "dee": "unmounted"}
    loops = {"loop": ".", "up": "..", "al/up": "..", "al/same": ".", "al/bo": "../bo", "bo/al": "../al", "bo/x": "x"}
    for link, target in (links | loops).items():
        (root / link).symlink_to(target)
    assert [path for _, path in found(root)] == ["al/1.wav", "al/gone.wav", "al/more/2.wav", "bo/1.wav", "cy/1.wav"]
    assert "dee: is a broken link" in caplog.text
    with pytest.raises(TorchVQError, match="mend the link"):
        audio.load(audio.AudioFile(root / "al/gone.wav"), 8000)


def test_both_spellings_of_an_accent_are_one_speaker_and_lookalikes_are_noted(tmp_path, caplog):
    touch(tmp_path, "Jos\u00e9/1.wav", "Jose\u0301/2.wav", "al/1.wav", "Al/2.wav")
    assert {speaker for speaker, _ in found(tmp_path)} == {"Jos\u00e9", "al", "Al"}
    assert "'Al' and 'al' differ only in case" in caplog.text


@pytest.mark.parametrize(
    ("files", "speakers", "note"),
    [
        ("al/1.wav a.wav b.mp3", "al", "a.wav (and 1 more): is in no speaker's folder"),
        ("al/1.wav bo/notes.txt", "al", "bo: holds no audio"),
        ("enroll/al/1.wav test/al/2.wav a.wav", "al", "a.wav: is on neither side"),
        ("enroll/al/1.wav test/al/2.wav test/a.wav", "al", "a.wav: is in no speaker's folder"),
        ("enroll/al/1.wav test/al/2.wav train/bo/3.wav", "al", "train: is on neither side"),
        ("train/al/1.wav docs/read.me a.wav", "al", "a.wav: is on neither side"),
        ("al/1.wav test/2.wav", "al test", "test: is read as a speaker"),
    ],
)
def test_nothing_in_a_folder_is_passed_over_in_silence(tmp_path, caplog, files, speakers, note):
    touch(tmp_path, *files.split())
    assert {speaker for speaker, _ in found(tmp_path)} == set(speakers.split())
    assert len(caplog.messages) == 1 and note in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        "wav/al/video/1.wav wav/bo/video/1.wav",
        "wav48_silence_trimmed/al/1.flac wav48_silence_trimmed/bo/1.flac txt/al/1.txt",
        "train/wav/al/1.wav train/wav/bo/1.wav test/wav/al/2.wav",
        "data/aac/al/1.m4a data/aac/bo/1.m4a",
        "train/al/1.wav train/bo/1.wav dev/al/2.wav",
        "train/al/1.wav train/bo/1.wav test/al/monday/2.wav test/al/friday/3.wav",
        "al/wav/1.wav bo/wav/1.wav",
    ],
)
def test_speakers_are_found_below_a_corpus_root(tmp_path, files):
    touch(tmp_path, *files.split())
    assert {speaker for speaker, _ in found(tmp_path)} == {"al", "bo"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("mine/al/1.wav mine/bo/1.wav", "give .*mine"),
        ("vox/wav/al/1.wav", "give .*vox"),
        ("wav/al/1.wav flac/al/1.flac", "give one, such as .*flac"),
        ("dev/wav/al/1.wav test/wav/bo/1.wav", "give one, such as .*dev"),
        ("dev-clean/19/1/1.flac dev-other/26/1/1.flac", "give one, such as .*dev-clean"),
        ("Male/al/1.wav Female/bo/1.wav", "groups of speakers"),
        ("TRAIN/DR1/al/1.wav TRAIN/DR2/bo/1.wav TEST/DR1/cy/1.wav TEST/DR2/di/1.wav", "data=timit"),
        ("AudioWAV/al_1.wav AudioWAV/bo_1.wav", "data.pattern"),
        ("al_1.wav bo_1.wav", "data.pattern"),
    ],
)
def test_a_root_that_may_be_too_high_names_the_remedy(tmp_path, files, message):
    touch(tmp_path, *files.split())
    with pytest.raises(TorchVQError, match=message):
        found(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        ("{speaker}_*", "al_1_a.wav sub/bo_2.WAV"),
        ("*_{speaker}_*.wav", "0_al_1.wav 7_bo_2_3.WAV"),
        ("{speaker}???", "al01a.wav bo02b.mp3"),
        ("call (*) {speaker}", "call (1) al.wav|call (2) bo.wav"),
    ],
)
def test_a_pattern_finds_the_speaker_in_a_files_name(tmp_path, caplog, pattern, files):
    touch(tmp_path, "x.wav", *files.split("|" if "|" in files else " "))
    assert [speaker for speaker, _ in found(tmp_path, pattern=pattern)] == ["al", "bo"]
    assert "x.wav: does not fit" in caplog.text


@pytest.mark.parametrize(("pattern", "message"), [("*", "once"), ("{speaker}*", "where"), ("{speaker}-*", "al_1.wav")])
def test_a_faulty_pattern_is_refused(tmp_path, pattern, message):
    touch(tmp_path, "al_1.wav")
    with pytest.raises(TorchVQError, match=message):
        found(tmp_path, pattern=pattern)


def read_manifest(folder, text):
    touch(folder, "a/1.wav", "a/Jose\u0301, 2.wav")
    (folder / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return listing(DataSettings("csv", str(folder / "list.csv")).read().unassigned)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffPath,SPEAKER\r\n\r\na/1.wav,007\r\n,\r\n"a/José, 2.wav",19_198\r\n',
        "sep=;\nSpeaker list;;\n\nSpeaker ID;notes;File Name\n007;1,5;a\\1.wav\n19_198;;.\\a\\José, 2.wav;\n",
        "client_id\taudio_filepath\r 007 \ta/1.wav\r# The second day\r19_198\t{folder}/a/José, 2.wav",
        'path, file, speaker\na/1.wav, "two\nlines", 007\n\ufeffpath, file, speaker\n"a/José, 2.wav", x, 19_198\n',
    ],
)
def test_a_manifest_as_a_spreadsheet_saves_it(tmp_path, text):
    assert read_manifest(tmp_path, text.format(folder=tmp_path)) == [("007", "1.wav"), ("19_198", "Jose\u0301, 2.wav")]


def test_a_repeated_row_counts_once(tmp_path, caplog):
    assert read_manifest(tmp_path, "path,speaker\na/1.wav,al\na/../a/1.wav,al\n") == [("al", "1.wav")]
    assert "line 3" in caplog.text and "also on line 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\npath,who\na/1.wav,al", "line 2: has no column speaker"),
        ("a/1.wav,al", "no header row"),
        ("path,speaker\n", "no recordings"),
        ("path,speaker_id,speaker_name\na/1.wav,1,al", "line 1: columns 2 and 3 could each be the speaker"),
        ("path,speaker\n\na/9.wav,al", "line 3: there is no file a/9.wav"),
        ("path,speaker\na/1.wav", "line 2: the speaker is empty"),
        ("path,speaker\na/1.wav,Smith, Al", "line 2: has more cells"),
        ('path,speaker,notes\na/1.wav,al,"open\na/1.wav,al,', "line 2: a quote is not closed"),
        ("path,speaker\na/1.wav,al\na/1.wav,bo", "line 3: .* also on line 2, as al and not bo"),
        ("path,speaker,set\na/1.wav,al,Train\na/1.wav,al,Test", "line 3: .* also on line 2, in another split"),
        ("path,speaker,split\na/1.wav,al,spare", "line 2: the split is spare"),
        ("path,speaker\na/1.wav,al".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_faulty_manifest_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(TorchVQError, match=rf"list\.csv.*{message}"):
        read_manifest(tmp_path, text)


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        ("wav.scp", "call absent.wav", "line 1: there is no file absent.wav"),
        ("wav.scp", "call", "line 1: call has no value"),
        ("segments", "one lost 0 1", "line 1: the recording lost is not in wav.scp"),
        ("segments", "one call 0.5", "line 1: the times are '0.5'"),
        ("segments", "one call 2 1", "line 1: the times are '2 1'"),
        ("segments", "one call 0 inf", "line 1: the times are '0 inf'"),
        ("segments", "one call 0 1 2", "line 1: .*data.channel"),
        ("segments", "one call 0 1\ntwo call 0 1", "line 2: .* also on line 1, as al and not bo"),
        ("utt2spk", "one al\none bo", "line 2: one has another value on line 1"),
        ("utt2spk", "one al\nthree bo", "line 2: three is not in segments"),
        ("utt2spk", "one al", "two has no speaker"),
    ],
)
def test_a_faulty_kaldi_table_is_named_with_its_line(tmp_path, table, text, message):
    tables = {"wav.scp": "call a.wav", "segments": "one call 0 1\ntwo call 1 -1", "utt2spk": "one al\ntwo bo"}
    for name, contents in (tables | {"a.wav": "", table: text}).items():
        (tmp_path / name).write_text(contents)
    with pytest.raises(TorchVQError, match=message):
        read("kaldi", tmp_path)
