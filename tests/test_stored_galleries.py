"""Galleries that earlier releases wrote must keep opening. Each holds take 0 of synthetic voices 0 to 2."""

import lzma

import pytest

from support import ROOT
from torchvq import Gallery
from torchvq.corpora.synthetic import RATE, speak

NAMES = ["007", "José (1)", "Ada"]


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/galleries").glob("*.xz")), ids=lambda path: path.stem)
def test_a_stored_gallery_opens_whole_answers_and_grows(stored, tmp_path):
    path = tmp_path / stored.stem
    path.write_bytes(lzma.decompress(stored.read_bytes()))
    gallery = Gallery(path)
    assert [(speaker.name, speaker.recordings) for speaker in gallery.list()] == [(name, 1) for name in sorted(NAMES)]
    for _ in range(2):
        assert [gallery.identify(speak(0, voice, 0, 8.0), rate=RATE).speaker for voice in range(3)] == NAMES
        gallery.enroll(speak(0, 3, 0, 8.0), "new", rate=RATE)
    assert len(Gallery(path).list()) == 4
