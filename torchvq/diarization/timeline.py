"""Who of a gallery's speakers spoke when: score windows, resegment, and identify each segment."""

from collections.abc import Iterable

from numpy.typing import NDArray

from torchvq.diarization.naming import Namer
from torchvq.diarization.speech import stretches
from torchvq.diarization.turns import Turn, finished


def find_turns(blocks: Iterable[NDArray], namer: Namer) -> list[Turn]:
    """`blocks` is mono audio at the system's rate."""
    pieces: list[Turn] = []
    duration = 0.0
    for stretch in stretches(blocks, namer.system.sample_rate):
        speech = stretch.speech()
        scored = namer.score_windows(stretch, speech.windows())
        pieces += namer.turns(stretch, namer.segments(speech, scored))
        duration = stretch.end_seconds
    return finished(pieces, duration)
