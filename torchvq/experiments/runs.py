"""Run folders. A run is finished once it has its gallery, and a sweep once it has its list of runs."""

import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.experiments.config import data_of
from torchvq.gallery.storage import IN_A_RUN as GALLERY

RUNS = Path("runs")
SWEEP = "sweep.json"


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def gallery(self) -> Path:
        return self.folder / GALLERY

    def write_config(self, config: dict[str, Any]) -> None:
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")

    def read_config(self) -> dict[str, Any]:
        with _intact(self.folder / "config.yaml") as text:
            config = yaml.safe_load(text)
            return {**config, "data": asdict(data_of(config)), "swept": dict(config["swept"])}

    def write_split(self, corpus: Corpus) -> None:
        sides = {"enroll": corpus.enroll, "test": corpus.test}
        rows = {side: [{"speaker": r.speaker, **vars(r.source)} for r in part] for side, part in sides.items()}
        (self.folder / "split.json").write_text(json.dumps(rows, default=str, indent=0))

    def read_test_split(self) -> list[Recording]:
        with _intact(self.folder / "split.json") as text:
            return [_recording(**row) for row in json.loads(text)["test"]]


def _recording(speaker: str, path: str | None = None, **rest: Any) -> Recording:
    if path is not None:
        return Recording(speaker, AudioFile(Path(path), **rest))
    from torchvq.corpora.synthetic import SyntheticRecording

    return Recording(speaker, SyntheticRecording(**rest))


@contextmanager
def _intact(path: Path) -> Iterator[str]:
    try:
        yield path.read_text("utf-8")
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        raise TorchVQError(f"{path}: is missing or damaged; train this run again") from None


def sweep_label(swept: dict[str, str]) -> str:
    """Overrides, as a folder's name."""
    return re.sub(r"[^\w=,.+-]", "_", ",".join(f"{key}={value[-30:]}" for key, value in swept.items()))[:200]


def write_json(path: Path, values: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(values, indent=2) + "\n")


@contextmanager
def new_folder(typed: str | Path | None) -> Iterator[Path]:
    """A folder of our own. If the work fails before anything in it is finished, it is removed again."""
    folder = _claim(Path(os.path.expanduser(typed))) if typed else _claim_dated()
    try:
        yield folder
    except BaseException:
        if not any(folder.rglob(GALLERY)):
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _claim(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TorchVQError(f"run={folder} is already in use: name a new folder, or delete that one")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _claim_dated() -> Path:
    RUNS.mkdir(exist_ok=True)
    stamp, attempts = time.strftime("%Y-%m-%d_%H-%M-%S"), itertools.count(1)
    while True:
        folder = RUNS / f"{stamp}_{next(attempts)}".removesuffix("_1")
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            continue


def find_runs(typed: str | None) -> tuple[Path, list[Run]]:
    """The folder named, or the latest finished one, and its runs: itself, or those of its sweep."""
    if typed:
        folder = Path(os.path.expanduser(typed))
    else:
        finished = [path for name in (GALLERY, SWEEP) for path in RUNS.glob(f"*/{name}")]
        if not finished:
            raise TorchVQError(f"no finished run in {RUNS.absolute()}: train first, or name one with run=FOLDER")
        folder = max(finished, key=lambda path: path.stat().st_mtime_ns).parent
    if (folder / GALLERY).exists():
        return folder, [Run(folder)]
    if (folder / SWEEP).exists():
        with _intact(folder / SWEEP) as text:
            return folder, [Run(folder / name) for name in json.loads(text)["runs"]]
    if stopped := sorted(folder.glob(f"*/{GALLERY}")):
        return folder, [Run(path.parent) for path in stopped]
    raise TorchVQError(f"run={typed} holds no finished run: name a folder that training wrote")
