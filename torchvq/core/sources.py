"""A key for caches of what our own code makes."""

import hashlib
from functools import cache
from importlib import import_module
from pathlib import Path


@cache
def digest_of_sources(*modules: str) -> str:
    """Changes whenever a source file of these modules or packages does."""
    digest = hashlib.sha256()
    for name in modules:
        path = Path(str(import_module(name).__file__))
        files = sorted(path.parent.rglob("*.py")) if path.stem == "__init__" else [path]
        for file in files:
            digest.update(file.read_bytes())
    return digest.hexdigest()
