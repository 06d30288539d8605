"""The gallery file. `docs/gallery-format.md` describes it."""

from pathlib import Path

from safetensors import SafetensorError

from torchvq.core import tensor_file
from torchvq.core.errors import TorchVQError
from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import prefixed, section
from torchvq.features.streams import Features
from torchvq.gallery import version2
from torchvq.gallery.contents import Contents
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems.base import Enrolled
from torchvq.systems.enrollment import EnrollmentFeatures
from torchvq.systems.recipe import Recipe

FORMAT = "torchvq-gallery"
VERSION = 3
IN_A_RUN = "gallery.safetensors"


def run_gallery(folder: Path) -> Path:
    """Where a run's gallery is, or would be written."""
    return folder / IN_A_RUN


def write_new(path: Path, contents: Contents) -> None:
    features = contents.speakers.features
    enrolled = contents.enrolled
    sections = {
        "stacked/": enrolled.stacked,
        "shared/": enrolled.shared,
        "calibration/": enrolled.calibration,
        "rows/": {name: stream.rows for name, stream in features.streams.items()},
        "offsets/": {name: stream.offsets.clone() for name, stream in features.streams.items()},
    }
    tensors = {"seconds": features.seconds, "groups": features.groups, "digests": contents.speakers.digests}
    for prefix, part in sections.items():
        tensors |= prefixed(prefix, part)
    notes = {"names": contents.names, "recipe": contents.system.recipe.to_dict(), "false_accept": contents.false_accept}
    try:
        tensor_file.write(path, tensors, notes, format=FORMAT, version=str(VERSION))
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TorchVQError(
            f"{path}: could not be written ({cause}), and is unchanged; check the disk and folder"
        ) from None


def read_all(path: Path, compute: Compute) -> Contents:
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
    if version not in map(str, range(2, VERSION + 1)):
        raise TorchVQError(
            f"{path}: has format version {version}, and only 2 to {VERSION} can be read; upgrade torchvq"
        )
    try:
        return (version2.convert if version == "2" else _assemble)(*tensor_file.read(path), compute)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise TorchVQError(f"{path}: is damaged ({error}); restore a backup, or enroll into a new file") from None


def _assemble(tensors: Tensors, notes: dict, compute: Compute) -> Contents:
    offsets = section(tensors, "offsets/")
    streams = {name: Ragged(rows, offsets[name]) for name, rows in section(tensors, "rows/").items()}
    features = Features(streams, tensors["seconds"], tensors["groups"])
    stacked, shared, calibration = (section(tensors, prefix) for prefix in ("stacked/", "shared/", "calibration/"))
    return Contents(
        Recipe.from_dict(notes["recipe"]).build(compute),
        EnrollmentFeatures(notes["names"], features, tensors["digests"]),
        Enrolled(stacked, shared, features.select, calibration),
        notes["false_accept"],
    )
