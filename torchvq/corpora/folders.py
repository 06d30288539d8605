"""Finding audio in folders: `<speaker>/...`, or `enroll/` and `test/` of that form."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import SIDES, Corpus, Recording, speaker_name

# Some of these cannot be decoded. They are listed so that they are reported, and not passed over.
_MEDIA = """3g2 3ga 3gp 3gpp aa aac aax ac3 adts aif aifc aiff alac alaw amr ape asf au avi awb bwf caf ds2 dsf dss dts
dv eac3 f4a f4v flac flv g722 gsm m2a m2ts m4a m4b m4p m4r m4v mka mkv mov mp2 mp3 mp4 mpa mpc mpeg mpg mpga mts mxf
nist oga ogg ogv opus pcm qcp ra raw rf64 rm rmvb shn silk sln snd sph spx tak ts tta ulaw vob voc vox w64 wav wave
weba webm wma wmv wv wv1 wv2"""
MEDIA_SUFFIXES = {"." + suffix for suffix in _MEDIA.split()}
_STRAYS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}

_warn = logging.getLogger(__name__).warning


def entries(folder: Path) -> list[os.DirEntry]:
    """In name order, without hidden files and the leavings of archivers and file systems."""
    try:
        found = [entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name not in _STRAYS]
    except OSError as error:
        raise TorchVQError(f"{folder}: cannot be listed ({error.strerror}); give a folder that you can read") from None
    return sorted(found, key=lambda entry: entry.name)


def _is_media(entry: os.DirEntry) -> bool:
    return os.path.splitext(entry.name)[1].lower() in MEDIA_SUFFIXES and not os.path.isdir(entry)


def _note_if_broken(entry: os.DirEntry) -> None:
    if entry.is_symlink() and not os.path.exists(entry):
        _warn("%s: is a broken link, and is left out; mend or remove it", entry.path)


def _enclosing(folder: Path) -> set[Path]:
    """`folder` and all above it, by the path typed and by the real one."""
    return {path.resolve() for path in (folder, *Path(os.path.abspath(folder)).parents, *folder.resolve().parents)}


def subfolders(folder: Path) -> list[Path]:
    """Without links that lead back up the tree."""
    above = _enclosing(folder)
    return [path for entry in entries(folder) if os.path.isdir(entry) and (path := Path(entry)).resolve() not in above]


def audio_files(folder: Path, apart: Collection[Path] = ()) -> Iterator[Path]:
    """All audio and video below `folder`.

    Links are followed, but not back up the tree, to a folder already read, or to one of the real paths in `apart`.
    """
    seen = _enclosing(folder)

    def walk(current: Path) -> Iterator[Path]:
        for entry in entries(current):
            if _is_media(entry):
                yield Path(entry)
            elif not os.path.isdir(entry):
                _note_if_broken(entry)
            elif (real := Path(entry).resolve()) not in seen and real not in apart:
                seen.add(real)
                yield from walk(Path(entry))

    return walk(folder)


def speaker_folders(root: Path) -> list[Recording]:
    """One sub-folder a speaker. The folders inside a speaker's are its sittings."""
    folders = subfolders(root)
    apart = {folder.resolve() for folder in folders}
    files = {folder: list(audio_files(folder, apart)) for folder in folders}
    if not any(files.values()):
        raise TorchVQError(f"{root}: no audio in its sub-folders; put each speaker's files in a folder of their name")
    _note_left_out(root, [], "is in no speaker's folder")
    for folder in folders:
        if not files[folder]:
            _warn("%s: holds no audio, so it is not a speaker", folder)
    return [
        Recording(speaker_name(folder.name), AudioFile(path), str(path.parent.relative_to(folder)))
        for folder, paths in files.items()
        for path in paths
    ]


def _note_left_out(root: Path, folders: Sequence[Path], cause: str) -> None:
    """Of `folders`, and of the audio that lies loose in `root`."""
    loose = []
    for entry in entries(root):
        if _is_media(entry):
            loose.append(entry.path)
        else:
            _note_if_broken(entry)
    first = [f"{loose[0]} (and {len(loose) - 1} more)"] if len(loose) > 1 else loose
    for path in (*folders, *first):
        _warn("%s: %s, and is left out; move it to use it", path, cause)


def sides(root: Path) -> dict[str, Path]:
    """The `enroll` and `test` folders that `root` has, under any of their names. `enroll/` wins over `train/`."""
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    return {side: found[name] for name, side in reversed(SIDES.items()) if name in found}


def read_folder(root: Path) -> Corpus:
    found = sides(root)
    others = (
        [path for path in subfolders(root) if path not in found.values() and any(audio_files(path))] if found else []
    )
    if len(found) == 1 and others:
        _warn("%s: is read as a speaker, as there is no pair of enroll and test folders", *found.values())
    elif found:
        corpus = Corpus.of_sides({side: speaker_folders(folder) for side, folder in found.items()})
        _note_left_out(root, others, "is on neither side of the split")
        return corpus
    return Corpus(unassigned=speaker_folders(root))
