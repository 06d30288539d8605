"""What `Gallery.listen` returns."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from torchvq.core.errors import TorchVQError
from torchvq.core.isolation import isolated
from torchvq.diarization.live import TurnTracker
from torchvq.diarization.naming import Namer
from torchvq.diarization.turns import Turn
from torchvq.gallery import inputs
from torchvq.gallery.inputs import Audio, Chunk


class Listener:
    """The turns of one live stream, each soon after it ends. One thread feeds it, and any may read `current`."""

    def __init__(
        self,
        current_namer: Callable[[], Namer],
        audio: Audio | Iterable[Chunk] | None,
        rate: int | None,
        channel: int | None,
        track: int | None,
    ) -> None:
        self._tracker = TurnTracker(current_namer)
        self._pushed = inputs.LiveInput(rate, self._tracker.rate, channel) if audio is None else None
        self._blocks = None if audio is None else inputs.live_blocks(audio, self._tracker.rate, rate, channel, track)
        self._ready: deque[Turn] = deque()
        self._finished = False

    def __iter__(self) -> Iterator[Turn]:
        return self

    def __next__(self) -> Turn:
        if self._blocks is None:
            raise TorchVQError("this listener has no stream to read: call push(chunk), or give listen() the audio")
        while not self._ready and not self._finished:
            block = next(self._blocks, None)
            with isolated():
                turns = self.finish() if block is None else self._tracker.push(block)
            self._ready.extend(turns)
        if not self._ready:
            raise StopIteration
        return self._ready.popleft()

    @isolated()
    def push(self, chunk: Chunk) -> list[Turn]:
        """Hear a chunk of any size. Returns the turns that have ended, which are usually none."""
        if self._pushed is None or self._finished:
            raise TorchVQError("this listener has finished, or reads its own stream: make one with listen(rate=...)")
        return self._tracker.push(self._pushed.push(chunk))

    @isolated()
    def finish(self) -> list[Turn]:
        """End the stream. Returns the turns not yet given, with the one in progress."""
        turns = list(self._ready)
        self._ready.clear()
        if not self._finished:
            self._finished = True
            if self._pushed:
                turns += self._tracker.push(self._pushed.finish())
            turns += self._tracker.finish()
        return turns

    @property
    def current(self) -> Turn | None:
        """Who is speaking now: the turn in progress, as far as it has come. None in silence."""
        with isolated():
            return self._tracker.current()
