"""Where evaluations are kept: one folder for each set of conditions, and a copy of the latest beside the run."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchvq.core.files import replacing
from torchvq.experiments.runs import sweep_label

Result = dict[str, Any]
Conditions = dict[str, str]  # The overrides that change what an evaluation measures.

EVALUATIONS = "evaluations"
DEFAULT = "default"
HASH_CHARACTERS = 8
EVENTS = "events.out.tfevents.*.evaluate"
# What an evaluation writes of one run, and of all that it compares.
OF_A_RUN = ("metrics.json", "predictions.csv", "scores.txt", "scores.npz", "det.png", "det.pdf")
TABLES = tuple(f"{name}.{suffix}" for name in ("results", "seeds", "mcnemar") for suffix in ("csv", "tex"))
OF_A_COMPARISON = (*TABLES, "det_curves.png", "det_curves.pdf")


@dataclass(frozen=True)
class Evaluated:
    """One run under one set of conditions, in values that JSON holds."""

    run: str
    metrics: Result
    trials_digest: str  # The same for two evaluations that answer the same trials.
    right: str  # "1" or "0" for each trial. Empty if there is no wrong answer to give.
    det: list[list[float]]  # False accepts and misses, or nothing.

    @property
    def conditions(self) -> Conditions:
        return self.metrics["conditions"]

    def make_latest(self) -> None:
        folder = evaluation_folder(Path(self.run), self.conditions)
        make_latest(folder, OF_A_RUN)
        _show_in_tensorboard(folder)


def evaluation_folder(parent: Path, conditions: Conditions) -> Path:
    return parent / EVALUATIONS / (unique_label(conditions) or DEFAULT)


def unique_label(settings: Mapping[str, str]) -> str:
    """A folder's name for some overrides. If it cannot hold them whole, a hash keeps it apart from others."""
    whole = ",".join(f"{key}={value}" for key, value in settings.items())
    label = sweep_label({key: os.path.basename(value) for key, value in settings.items()})
    return label if label == whole else f"{label}-{digest_of(whole)[:HASH_CHARACTERS]}"


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def make_latest(folder: Path, names: tuple[str, ...]) -> None:
    """Copies these files of an evaluation beside the run, where none of an earlier evaluation stays."""
    for name in names:
        latest = folder.parents[1] / name
        if not (folder / name).exists():
            latest.unlink(missing_ok=True)
            continue
        with replacing(latest) as scratch:
            shutil.copyfile(folder / name, scratch)


def _show_in_tensorboard(folder: Path) -> None:
    """The run shows its latest evaluation. One under other conditions is a TensorBoard run of its own too."""
    run = folder.parents[1]
    for earlier in run.glob(EVENTS):
        earlier.unlink()
    for events in folder.glob(EVENTS):
        (shutil.move if folder.name == DEFAULT else shutil.copy)(events, run)
