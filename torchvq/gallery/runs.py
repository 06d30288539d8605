"""A gallery in a training run's folder, and what else is left of a speaker who is removed."""

import json
import logging
import mmap
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from torchvq.features import cache

IN_A_RUN = "gallery.db"
IN_A_RUN_OF_VERSION_2 = "gallery.safetensors"
SPLIT = "split.json"
CONFIG = "config.yaml"
CACHES = "caches.txt"


def run_gallery(folder: Path) -> Path:
    """Where a run's gallery is, or would be written."""
    earlier = folder / IN_A_RUN_OF_VERSION_2
    return earlier if os.path.isfile(earlier) else folder / IN_A_RUN


def remember_cache(run: Path, used: cache.FeatureCache | None) -> None:
    """Note in the run's folder that this cache holds features of its speakers."""
    if used and (folder := used.folder.absolute()) not in _remembered_caches(run):
        with (run / CACHES).open("ab") as file:
            file.write(os.fsencode(folder) + b"\n")


def _remembered_caches(run: Path) -> set[Path]:
    with suppress(OSError):
        return {Path(os.fsdecode(line)) for line in (run / CACHES).read_bytes().splitlines() if line}
    return set()


def _configured_cache(run: Path) -> Path:
    """All that a run of version 2 says of its cache."""
    import yaml

    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        return cache.folder_named(yaml.safe_load((run / CONFIG).read_bytes())["cache"]["folder"])
    return cache.folder_named(None)


def _is_in_a_run(gallery: Path) -> bool:
    return gallery == run_gallery(gallery.parent) and gallery.with_name(SPLIT).exists()


def purge_caches(gallery: Path, digests: Collection[int]) -> None:
    """Of these recordings. A run's caches are emptied, as they also hold test recordings that no gallery knows."""
    usual = cache.folder_named(None)
    if not _is_in_a_run(gallery):
        cache.purge(usual, digests)
        return
    for folder in {usual, _configured_cache(gallery.parent), *_remembered_caches(gallery.parent)}:
        cache.empty(folder)


def note_reports(gallery: Path, names: Collection[str]) -> None:
    """Say which files of the run still hold one of these names."""
    if not _is_in_a_run(gallery):
        return
    run = gallery.parent
    mention = _mention_of(names)
    reports = [path for path in sorted(run.rglob("*")) if path != gallery and _holds(path, mention)]
    if reports:
        listed = ", ".join(str(path.relative_to(run)) for path in reports)
        message = "%s: these reports still name %s, and are yours to edit or delete: %s"
        logging.getLogger(__name__).warning(message, run, ", ".join(sorted(names)), listed)


def _mention_of(names: Collection[str]) -> re.Pattern[bytes]:
    """As plain text, in JSON or CSV, or in a NumPy array, and not as part of a longer word or number."""
    texts = {text for name in names for text in (name, json.dumps(name)[1:-1], name.replace('"', '""'))}
    forms = [text.encode(encoding, "surrogatepass") for text in texts for encoding in ("utf-8", "utf-32-le")]
    return re.compile(rb"(?<![\w.])(?:%s)(?!\w|\.\d)" % b"|".join(map(re.escape, forms)))


def _holds(path: Path, mention: re.Pattern[bytes]) -> bool:
    if not path.is_file() or path.suffix in (".png", ".pdf"):  # Their bytes spell a short name by chance.
        return False
    with suppress(OSError, ValueError), path.open("rb") as file:  # An empty file cannot be mapped.
        return bool(mention.search(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return False
