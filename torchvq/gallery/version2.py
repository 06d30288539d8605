"""Galleries of format version 2, which are safetensors files."""

from dataclasses import replace

from safetensors import SafetensorError

from torchvq.core import tensor_file
from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import section
from torchvq.features.streams import FRAMES, Features
from torchvq.gallery.contents import Contents
from torchvq.gallery.database import damaged, in_turn
from torchvq.gallery.file import GalleryFile, foreign, unsupported
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems.base import Enrolled
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.recipe import Recipe

FORMAT = "torchvq-gallery"
VERSION = "2"
# The one set of models that a gallery of the papers' features has.
MODELS = "whole"


def read(file: GalleryFile, compute: Compute) -> Contents:
    try:
        with in_turn():  # It may have been converted just now.
            labels = tensor_file.labels(file.path)
    except (OSError, SafetensorError, ValueError):
        labels = {}
    version = labels.get("version", "")
    if labels.get("format") != FORMAT or not version.isdecimal():
        raise foreign(file.name)
    if version != VERSION:
        raise unsupported(file.name, version)
    try:
        with in_turn():
            tensors, notes = tensor_file.read(file.path)
        return _convert(tensors, notes, compute)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise damaged(file.name, error) from None


def _convert(tensors: Tensors, notes: dict, compute: Compute) -> Contents:
    """Models of the papers' features are taken as they are. Wideband ones are trained anew from the kept frames."""
    stored = notes["recipe"]
    name = "classic" if stored["feature"]["name"] == "wideband" else "paper"
    system = Recipe.from_dict({"name": name} | stored).build(compute)
    kept = section(tensors, "kept/")
    seconds = kept["heard"].double() / system.recipe.feature.frames_per_second
    features = Features({FRAMES: Ragged(kept["frames"], kept["offsets"])}, seconds, kept["groups"])
    if len(features) != len(notes["names"]):
        raise ValueError("its names and speakers do not pair up")
    # Each recording apart, as a speaker may hold a little more than today's bound.
    speakers = EnrollmentFeatures(notes["names"], features, kept["digests"]).apart(system)
    stacked = section(tensors, f"{MODELS}/speakers/")
    enrolled = Enrolled(stacked, section(tensors, f"{MODELS}/shared/"), speakers.features.select)
    if stacked:
        enrolled = replace(enrolled, calibration=system.calibrate(enrolled))
    elif speakers.names:
        enrolled = train(system, speakers)
    return Contents(system, speakers, enrolled, notes["false_accept"])
