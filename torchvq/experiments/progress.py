"""Progress through work that a process group shares."""

import math
from typing import TYPE_CHECKING

from torchvq.core.distributed import ProcessGroup
from torchvq.output.terminal import progress

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_of_share(title: str, total: int, unit: str, group: ProcessGroup) -> "tqdm":
    """Rank 0 shows its own share, which stands for the others'."""
    return progress(title, math.ceil(total / group.count), unit, shown=group.rank == 0)
