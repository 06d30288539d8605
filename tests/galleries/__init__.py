"""Galleries that releases wrote, of synthetic voices 0 to 2 from takes below 10."""

import lzma
from pathlib import Path

FOLDER = Path(__file__).parent


def stored_gallery(name, folder):
    """A copy in `folder`."""
    path = folder / name
    path.write_bytes(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))
    return path
