"""Run folders. A run is finished once it has its gallery, and a sweep once it has its list of runs."""

import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.gallery.store import run_gallery

RUNS = Path("runs")
SWEEP = "sweep.json"
LONGEST_LABEL = 200
LONGEST_VALUE_IN_A_LABEL = 30


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def gallery(self) -> Path:
        return run_gallery(self.folder)

    @property
    def finished(self) -> bool:
        return self.gallery.exists()

    def write_config(self, config: dict[str, Any]) -> None:
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")

    def read_data(self) -> DataSettings:
        with _intact(self.folder / "config.yaml") as text:
            return DataSettings(**yaml.safe_load(text)["data"])

    def read_swept(self) -> dict[str, str]:
        """The overrides that tell it from the rest of its sweep."""
        with _intact(self.folder / "config.yaml") as text:
            return dict(yaml.safe_load(text)["swept"])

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
    label = ",".join(f"{key}={value[-LONGEST_VALUE_IN_A_LABEL:]}" for key, value in swept.items())
    return re.sub(r"[^\w=,.+-]", "_", label)[:LONGEST_LABEL]


def job_folder(sweep: Path, number: int, swept: dict[str, str]) -> Path:
    return sweep / f"{number}_{sweep_label(swept)}"


def _finished_runs(sweep: Path) -> list[Run]:
    """In the order of their jobs, whose numbers lead their names."""

    def order(run: Run) -> tuple[int, str]:
        number = run.folder.name.partition("_")[0]
        return len(number), run.folder.name

    return sorted((run for run in map(Run, sweep.glob("*/")) if run.finished), key=order)


def finish_sweep(sweep: Path) -> None:
    """A sweep of studies has no runs to list, and so is never evaluated."""
    if runs := _finished_runs(sweep):
        write_json(sweep / SWEEP, {"runs": [run.folder.name for run in runs]})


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
        if not Run(folder).finished and not _finished_runs(folder):
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _claim(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TorchVQError(f"run={folder} is already in use: name a new folder, or delete that one")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _claim_dated() -> Path:
    RUNS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    attempts = itertools.count(1)
    while True:
        folder = RUNS / f"{stamp}_{next(attempts)}".removesuffix("_1")
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            continue


def find_runs(typed: str | None, setting: str = "run") -> tuple[Path, list[Run]]:
    """The folder named, or the latest finished one, and its runs: itself, or those of its sweep."""
    folder = Path(os.path.expanduser(typed)) if typed else _latest_finished()
    if Run(folder).finished:
        return folder, [Run(folder)]
    if (folder / SWEEP).exists():
        with _intact(folder / SWEEP) as text:
            return folder, [Run(folder / name) for name in json.loads(text)["runs"]]
    if stopped := _finished_runs(folder):
        return folder, stopped
    raise TorchVQError(f"{setting}={typed} holds no finished run: name a folder that training wrote")


def _latest_finished() -> Path:
    marks = [mark for folder in RUNS.glob("*/") for mark in (run_gallery(folder), folder / SWEEP) if mark.exists()]
    if not marks:
        raise TorchVQError(f"no finished run in {RUNS.absolute()}: train first, or name one with run=FOLDER")
    return max(marks, key=lambda mark: mark.stat().st_mtime_ns).parent
