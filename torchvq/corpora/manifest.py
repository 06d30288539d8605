"""CSV manifests, as spreadsheets save them: columns `path`, `speaker` and, optionally, `split`."""

import csv
import io
import os
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.corpora.corpus import Corpus, Recording, speaker_name
from torchvq.errors import TorchVQError

SPLITS = {"enroll": "enroll", "train": "enroll", "test": "test", "": "unassigned"}


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise TorchVQError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except UnicodeError:
        raise TorchVQError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def read_manifest(path: Path) -> Corpus:
    text = read_text(path)
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for index, (_, row) in enumerate(rows):
            header = [cell.lower() for cell in row]
            if "path" in header and "speaker" in header:
                return _corpus(path, [(line, dict(zip(header, row))) for line, row in rows[index + 1 :] if any(row)])
    raise TorchVQError(f"{path}: no header row; name the columns path and speaker")


def _corpus(manifest: Path, rows: list[tuple[int, dict[str, str]]]) -> Corpus:
    corpus = Corpus()
    for line, row in rows:
        place, split = f"{manifest}, line {line}", row.get("split", "").lower()
        for column in ("path", "speaker"):
            if not row.get(column):
                raise TorchVQError(f"{place}: the {column} is empty; fill it in or delete the row")
        if split not in SPLITS:
            raise TorchVQError(f"{place}: split is {split}; use enroll or test")
        file = manifest.parent / os.path.expanduser(row["path"].replace("\\", "/"))
        if not os.path.isfile(file):
            raise TorchVQError(f"{place}: there is no file {file}; paths start at the manifest's folder")
        getattr(corpus, SPLITS[split]).append(Recording(speaker_name(row["speaker"]), AudioFile(file)))
    return corpus
