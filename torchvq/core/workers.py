"""Who does a job's parts. Code that can be shared out takes `Workers`, and never sees a rank."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")


class Workers:
    """This process alone. `torchvq.core.distributed.ProcessGroup` spreads the same calls over many.

    Results may be pickled, so their tensors are on the CPU.
    """

    count = 1

    def map(self, work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
        """Every part's result, in order."""
        return [work(part) for part in parts]

    def once(self, work: Callable[[], Result]) -> Result:
        """A result that is made only once, and that every worker gets."""
        return work()


ALONE = Workers()
