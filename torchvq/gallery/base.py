"""What every verb of a gallery starts from."""

import os

import torch

from torchvq.core.errors import TorchVQError
from torchvq.core.isolation import isolated
from torchvq.gallery.choices import Choices
from torchvq.gallery.contents import Contents
from torchvq.gallery.shelf import Shelf
from torchvq.kernels import Compute
from torchvq.systems.calibration import threshold


class GalleryBase:
    @isolated()
    def __init__(
        self,
        path: str | os.PathLike | None = None,
        *,
        recipe: str | None = None,
        model: str | None = None,
        codebook: int | None = None,
        false_accept: float | None = None,
        exhaustive: bool = False,
        device: str | torch.device = "auto",
        backend: str = "auto",
    ) -> None:
        if false_accept is not None:
            threshold(false_accept)
        self._choices = Choices(recipe, model, codebook)
        self._false_accept = false_accept
        self._exhaustive = exhaustive
        self._compute = Compute.choose(device, backend)
        self._shelf = Shelf(path, self._compute)
        self._choices.check(contents.system.recipe if (contents := self._shelf.read()) else None)

    def _enrolled(self) -> Contents:
        contents = self._shelf.read_existing()
        if not contents.names:
            raise TorchVQError(f"{self._shelf}: has no speakers; enroll some first")
        return contents

    def _threshold(self, contents: Contents) -> float:
        return contents.system.threshold(self._false_accept or contents.false_accept)
