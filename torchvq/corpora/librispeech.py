"""LibriSpeech: files named `<speaker>-<chapter>-<utterance>`. Chapters are sessions, so tests come from others."""

import os
import re
import shutil
import tarfile
import zlib
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError, require_choice
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.corpora.folders import audio_files

UTTERANCE = re.compile(r"(?P<speaker>\d+)-(?P<chapter>\d+)-\d+")
SUBSETS = (
    "dev-clean",
    "dev-other",
    "test-clean",
    "test-other",
    "train-clean-100",
    "train-clean-360",
    "train-other-500",
)
# What its archives unpack to.
TOP_FOLDER = "LibriSpeech"
# FLAC hardly compresses, so a whole subset is as large as its archive, but for a few lists.
LEAST_SHARE_OF_ARCHIVE = 0.95


def read_librispeech(root: Path, subset: str | None = None, download: bool = False) -> Corpus:
    """Everything below `root`, or one `subset` of it. A download is of `dev-clean` unless one is named."""
    subset = subset or ("dev-clean" if download else None)
    folder = root
    if subset:
        require_choice("data.subset", subset, SUBSETS)
        folder = root / subset if (root / subset).is_dir() else root / TOP_FOLDER / subset
        if download and (not folder.is_dir() or _is_unchecked(folder)):
            _download(_archive(folder).parent, subset)
    for part in [folder, *(base / name for base in (folder, folder / TOP_FOLDER) for name in SUBSETS)]:
        _check_whole(part)
    recordings = {}
    for path in audio_files(folder):
        if match := UTTERANCE.fullmatch(path.stem):
            recordings[path.stem] = Recording(match["speaker"], AudioFile(path), match["chapter"])
    if not recordings:
        remedy = "add data.download=true to fetch some"
        raise TorchVQError(f"{folder}: no LibriSpeech files such as 19-198-0001.flac; {remedy}")
    return Corpus(unassigned=[recordings[name] for name in sorted(recordings)])


def _archive(folder: Path) -> Path:
    return folder.parent.parent / f"{folder.name}.tar.gz"


def _stamp(folder: Path) -> Path:
    """Written once the subset's `folder` is whole."""
    return folder.parent / f".{folder.name}.unpacked"


def _is_unchecked(folder: Path) -> bool:
    """Whether something else unpacked it from an archive that is still there, and may have been interrupted."""
    return folder.parent.name == TOP_FOLDER and _archive(folder).is_file() and not _stamp(folder).exists()


def _check_whole(folder: Path) -> None:
    if folder.is_dir() and _is_unchecked(folder):
        held = sum(AudioFile(path).stored_bytes() for path in audio_files(folder))
        if held < LEAST_SHARE_OF_ARCHIVE * _archive(folder).stat().st_size:
            settings = f"data.root={_archive(folder).parent} data.subset={folder.name} data.download=true"
            raise TorchVQError(f"{folder}: holds only part of {_archive(folder).name}; unpack it again with {settings}")


def _download(root: Path, subset: str) -> None:
    """Unpacks in a hidden folder, and moves the subset into place only once it is whole."""
    from torchvq.core.torchaudio_import import torchaudio

    folder = root / TOP_FOLDER / subset
    scratch = root / f".{subset}.partial"
    archive = _archive(folder)
    fetched = scratch / archive.name
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(scratch / TOP_FOLDER, ignore_errors=True)
        if fetched.is_symlink() or archive.is_file():
            fetched.unlink(missing_ok=True)
        if archive.is_file():
            fetched.symlink_to(archive)
        torchaudio.datasets.LIBRISPEECH(scratch, subset, download=True)
        if fetched.is_file() and not archive.is_file():
            fetched.replace(archive)
        folder.parent.mkdir(exist_ok=True)
        if not folder.exists():
            (scratch / TOP_FOLDER / subset).rename(folder)
        shutil.copytree(scratch / TOP_FOLDER, folder.parent, copy_function=os.replace, dirs_exist_ok=True)
        _stamp(folder).touch()
        shutil.rmtree(scratch)
    except (EOFError, tarfile.TarError, zlib.error) as error:
        raise TorchVQError(f"{fetched.resolve()}: is damaged ({error}); delete it to download it again") from None
    except (OSError, RuntimeError) as error:
        raise TorchVQError(f"could not download {subset} into {root} ({error}); check the network and disk") from None
