"""The gallery file. `docs/gallery-format.md` describes it."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError

from torchvq.core import tensor_file
from torchvq.core.errors import TorchVQError
from torchvq.core.ragged import Ragged, Speech
from torchvq.features.frontend import WIDEBAND
from torchvq.gallery.kept import KeptSpeech
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.systems.calibration import Calibration
from torchvq.systems.recipe import Recipe

FORMAT, VERSION = "torchvq-gallery", 2
IN_A_RUN = "gallery.safetensors"


def save(roster: Roster, path: Path) -> None:
    kept = roster.kept
    sections = {
        **{f"{view}/speakers": models.stacked for view, models in roster.models.items()},
        **{f"{view}/shared": models.shared for view, models in roster.models.items()},
        "views": {"bands": roster.bands, "noise_detector": roster.noise_detector},
        "kept": {
            "frames": kept.speech.recordings.rows,
            "offsets": kept.speech.recordings.offsets,
            "groups": kept.speech.groups,
            "digests": kept.digests,
            "heard": kept.heard,
        },
    }
    tensors = {f"{section}/{name}": tensor for section, part in sections.items() for name, tensor in part.items()}
    notes = {
        "names": roster.names,
        "recipe": roster.recipe.to_dict(),
        "false_accept": roster.false_accept,
        "calibrations": {view: asdict(calibration) for view, calibration in roster.calibrations.items()},
        "unsettled_frames": roster.unsettled_frames,
    }
    try:
        tensor_file.write(path, tensors, notes, format=FORMAT, version=str(VERSION))
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TorchVQError(
            f"{path}: could not be written ({cause}), and is unchanged; check the disk and folder"
        ) from None


def load(path: Path, device: torch.device) -> Roster:
    if not path.is_file():
        raise TorchVQError(f"{path}: there is no such gallery file; check the path, or enroll speakers to create it")
    try:
        path.open("rb").close()  # safetensors reports a missing permission as a missing file.
        labels = tensor_file.labels(path)
    except OSError as error:
        raise TorchVQError(f"{path}: cannot be read ({error.strerror}); check its permissions") from None
    except (SafetensorError, ValueError):
        labels = {}
    if labels.get("format") != FORMAT or not (version := labels.get("version", "")).isdecimal():
        raise TorchVQError(
            f"{path}: is not a torchvq gallery, or is damaged; give the gallery's path first, or restore a backup"
        )
    if version not in map(str, range(1, VERSION + 1)):
        raise TorchVQError(
            f"{path}: has format version {version}, and only 1 to {VERSION} can be read; upgrade torchvq"
        )
    try:
        roster = _assemble(*tensor_file.read(path), device)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise TorchVQError(f"{path}: is damaged ({error}); restore a backup, or enroll into a new file") from None
    recipe = roster.recipe
    if version == "1" and roster.names and (recipe.feature.name == WIDEBAND or isinstance(recipe.model, Voiceprint)):
        slow = "%s: is of an earlier format, and is refitted at every use until a speaker is enrolled or removed"
        logging.getLogger(__name__).warning(slow, path)
        return Roster.fit(recipe, roster.kept, Compute(device, "auto"), roster.false_accept)
    return roster


def _assemble(tensors: Tensors, notes: dict, device: torch.device) -> Roster:
    section = partial(tensor_file.section, tensors)
    recipe, part = Recipe.from_dict(notes["recipe"]), section("kept/")
    speech = Speech(Ragged(part["frames"], part["offsets"]), part["groups"])
    kept = KeptSpeech(notes["names"], speech, part["digests"], part["heard"])
    models = {
        view: recipe.model.restore(section(f"{view}/speakers/"), section(f"{view}/shared/")).to(device)
        for view in notes["calibrations"]
    }
    if {len(speech), *map(len, models.values())} != {len(kept.names)}:
        raise ValueError("its names and models do not pair up")
    calibrations = {view: Calibration(**values) for view, values in notes["calibrations"].items()}
    views = (tensors["views/bands"], tensors["views/noise_detector"].to(device))
    return Roster(recipe, kept, models, *views, calibrations, notes["false_accept"], notes["unsettled_frames"])
