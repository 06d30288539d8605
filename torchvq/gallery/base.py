"""What every verb of a gallery starts from."""

import difflib
import os
from collections.abc import Callable

import torch

from torchvq.core.errors import TorchVQError
from torchvq.core.isolation import isolated
from torchvq.gallery import inputs
from torchvq.gallery.choices import Choices
from torchvq.gallery.held import Held
from torchvq.gallery.snapshot import Snapshot
from torchvq.gallery.store import Store
from torchvq.gallery.tables import SpeakerRow, decoded
from torchvq.kernels import Compute
from torchvq.systems.calibration import threshold

# Told, after each batch, the number of recordings in it and the number in all.
Progress = Callable[[int, int], object]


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
        self._false_accept = None if false_accept is None else float(false_accept)
        self._exhaustive = exhaustive
        self._compute = Compute.choose(device, backend)
        self._store = Store(path, self._compute)
        snapshot = self._store.latest()
        self._choices.check(snapshot.system.recipe if snapshot else None)

    def _enrolled(self) -> Held:
        """The speakers as they are now, for work that cannot start again."""
        return self._store.ask(lambda snapshot: Held.of(self._store, self._with_speakers(snapshot)))

    def _with_speakers(self, snapshot: Snapshot) -> Snapshot:
        if not snapshot.header.speakers:
            raise TorchVQError(f"{self._store}: has no speakers; enroll some first")
        return snapshot

    def _threshold(self, state: Snapshot | Held) -> float:
        return state.system.threshold(self._false_accept or state.false_accept)

    def _known(self, snapshot: Snapshot, speaker: str) -> SpeakerRow:
        name = inputs.as_name(speaker)
        if found := snapshot.find([name]):
            return found[name]
        folded = {known.casefold(): known for known in (decoded(row.name) for row in snapshot.all_speakers())}
        if os.path.isfile(name):
            hint = "that is a file, so check the order of the arguments"
        elif close := difflib.get_close_matches(name.casefold(), folded, 1):
            hint = f"did you mean {folded[close[0]]}?"
        else:
            hint = "`list` shows who is there"
        raise TorchVQError(f"{self._store}: has no speaker {name}; {hint}")
