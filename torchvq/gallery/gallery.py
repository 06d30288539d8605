"""A saved set of voices, and the verbs that people use on it."""

import os

from torchvq.core.isolation import isolated
from torchvq.gallery import store
from torchvq.gallery.corrections import Corrections
from torchvq.gallery.enrolling import Enrolling
from torchvq.gallery.timelines import Timelines


class Gallery(Enrolling, Timelines, Corrections):
    """Enrolled speakers, in the file at `path` or, without one, in memory. Threads may share it.

    Every change is saved at once, and the first enrollment creates the file. `recipe` (see `docs/method.md`),
    `model` and `codebook` shape a new gallery; an existing one keeps its own. `false_accept` is the share of
    strangers who may get a name: by default the gallery's own, at first 0.05. An enrollment stores it.
    `exhaustive` turns off the fast search of large galleries.

    Audio is a path, bytes, a file object, or an array or tensor with its `rate`. `channel` and `track` count from 1;
    by default all channels are mixed.
    """

    @isolated()
    def save(self, path: str | os.PathLike) -> None:
        """Write a copy to a new file."""
        store.create(path, self._store.existing(self._store.latest()).database.copy_to)
