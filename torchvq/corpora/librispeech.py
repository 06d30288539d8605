"""LibriSpeech: files named `<speaker>-<chapter>-<utterance>`. Chapters are sittings, so tests come from others."""

import re
import tarfile
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError, require_choice
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.corpora.folders import audio_files

UTTERANCE = re.compile(r"(\d+)-(\d+)-\d+")
SUBSETS = (
    "dev-clean",
    "dev-other",
    "test-clean",
    "test-other",
    "train-clean-100",
    "train-clean-360",
    "train-other-500",
)


def read_librispeech(root: Path, subset: str | None = None, download: bool = False) -> Corpus:
    """Everything below `root`, or one `subset` of it. A download is of `dev-clean` unless one is named."""
    subset = subset or ("dev-clean" if download else None)
    if subset:
        require_choice("data.subset", subset, SUBSETS)
        if download and not (root / subset).is_dir():
            _download(root, subset)
        root = root / subset if (root / subset).is_dir() else root / "LibriSpeech" / subset
    matches = {match[0]: (match, path) for path in audio_files(root) if (match := UTTERANCE.fullmatch(path.stem))}
    if not matches:
        raise TorchVQError(
            f"{root}: no LibriSpeech files such as 19-198-0001.flac; add data.download=true to fetch some"
        )
    return Corpus(unassigned=[Recording(m[1], AudioFile(path), m[2]) for _, (m, path) in sorted(matches.items())])


def _download(root: Path, subset: str) -> None:
    from torchvq.core.torchaudio_import import torchaudio

    try:
        root.mkdir(parents=True, exist_ok=True)
        torchaudio.datasets.LIBRISPEECH(root, subset, download=True)
    except (OSError, RuntimeError, EOFError, tarfile.TarError) as error:
        raise TorchVQError(f"could not download {subset} into {root} ({error}); check the network and disk") from None
