"""TIMIT under the first paper's protocol: `sa` and `sx` sentences enroll, and `si` sentences test."""

import re
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.corpora.folders import audio_files

SENTENCE = re.compile(r"(s[aix]\d+)(\.\w+)+", re.IGNORECASE)


def read_timit(root: Path) -> Corpus:
    """All speakers of TRAIN and TEST. A sentence that is there twice, as `SA1.WAV` and `SA1.WAV.wav`, counts once."""
    sentences: dict[tuple[str, str], Path] = {}
    for path in audio_files(root):
        if match := SENTENCE.fullmatch(path.name):
            sentences.setdefault((path.parent.name.upper(), match[1].lower()), path)
    if not sentences:
        raise TorchVQError(f"{root}: no TIMIT sentences such as SA1.WAV; give the folder that holds TRAIN and TEST")
    corpus = Corpus()
    for (speaker, sentence), path in sorted(sentences.items()):
        (corpus.test if sentence.startswith("si") else corpus.enroll).append(Recording(speaker, AudioFile(path)))
    return corpus
