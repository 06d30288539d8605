"""Finding audio in folders: `<speaker>/...`, or `enroll/` and `test/` of that form."""

import os
from collections.abc import Iterator
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.corpora.corpus import Corpus, Recording, speaker_name
from torchvq.errors import TorchVQError

_MEDIA = """3g2 3gp 3gpp aac ac3 aif aifc aiff amr ape asf au avi awb caf dts eac3 flac flv gsm m2ts m4a m4b m4r m4v mka
mkv mov mp2 mp3 mp4 mpc mpeg mpg mpga mts oga ogg ogv opus ra rf64 rm snd sph spx ts tta voc w64 wav wave weba webm
wma wmv wv wv1 wv2"""
MEDIA_SUFFIXES = {"." + suffix for suffix in _MEDIA.split()}


def entries(folder: Path) -> list[os.DirEntry]:
    """In name order, without hidden files and the leavings of archivers."""
    try:
        found = [entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name != "__MACOSX"]
    except OSError as error:
        raise TorchVQError(f"{folder}: cannot be listed ({error.strerror}); give a folder that you can read") from None
    return sorted(found, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if os.path.isdir(entry)]


def audio_files(folder: Path) -> Iterator[Path]:
    """All audio and video below `folder`. Links are followed, but not back up the tree or to a folder already read."""
    above = folder.absolute().parent.resolve()
    seen = {above, *above.parents, *folder.resolve().parents}

    def walk(current: Path) -> Iterator[Path]:
        seen.add(current.resolve())
        for entry in entries(current):
            if not os.path.isdir(entry):
                if os.path.splitext(entry.name)[1].lower() in MEDIA_SUFFIXES:
                    yield Path(entry.path)
            elif Path(entry.path).resolve() not in seen:
                yield from walk(Path(entry.path))

    return walk(folder)


def speaker_folders(root: Path) -> list[Recording]:
    """One sub-folder a speaker. The folders inside a speaker's are its sittings."""
    recordings = [
        Recording(speaker_name(folder.name), AudioFile(path), str(path.parent.relative_to(folder)))
        for folder in subfolders(root)
        for path in audio_files(folder)
    ]
    if not recordings:
        raise TorchVQError(f"{root}: no audio in its sub-folders; put each speaker's files in a folder of their name")
    return recordings


def sides(root: Path) -> tuple[Path | None, Path | None]:
    """The `enroll` (or `train`) and `test` folders of `root`, in any letter case."""
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    return found.get("enroll") or found.get("train"), found.get("test")


def read_folder(root: Path) -> Corpus:
    enroll, test = sides(root)
    if enroll and test:
        return Corpus(speaker_folders(enroll), speaker_folders(test))
    return Corpus(unassigned=speaker_folders(enroll if enroll and subfolders(root) == [enroll] else root))
