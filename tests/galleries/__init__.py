"""Galleries that releases wrote, of synthetic voices 0 to 2 from takes below 10."""

import lzma
import tempfile
from pathlib import Path

from torchvq import Gallery
from torchvq.corpora.synthetic import RATE, speak

NAMES = ["007", "José (1)", "Ada"]
FOLDER = Path(__file__).parent


def stored_gallery(name, folder):
    """A copy in `folder`."""
    path = folder / name
    path.write_bytes(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))
    return path


def store_gallery(name, recipe):
    """Add one, as today's code writes it: `store_gallery("v3-paper.db", "paper")`."""
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(path := Path(folder, name), recipe=recipe)
        for voice, speaker in enumerate(NAMES):
            gallery.enroll([speak(0, voice, take, 4.0) for take in range(3)], speaker, rate=RATE)
        (FOLDER / f"{name}.xz").write_bytes(lzma.compress(path.read_bytes()))
