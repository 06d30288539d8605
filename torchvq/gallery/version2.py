"""Galleries of format version 2, which are safetensors files."""

from dataclasses import replace

from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import section
from torchvq.features.streams import FRAMES, Features
from torchvq.gallery.contents import Contents
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems.base import Enrolled
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.recipe import Recipe

# The one set of models that a gallery of the papers' features has.
MODELS = "whole"


def convert(tensors: Tensors, notes: dict, compute: Compute) -> Contents:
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
