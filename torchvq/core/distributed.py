"""The processes of one `torchrun` job. A lone process is a team of one, so callers have one code path."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch

from torchvq.core.errors import TorchVQError

Part = TypeVar("Part")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and prints."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's run of `count` items. It may be empty."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def leave(self) -> None:
        """Only after success: a failed process must exit at once, and NCCL would wait here for the others."""
        if self.size > 1:
            torch.distributed.destroy_process_group()

    def gather(self, part: Part) -> list[Part]:
        """Every process's part, in rank order, for all of them. Tensors in it must be on the CPU."""
        if self.size == 1:
            return [part]
        parts: list[Any] = [None] * self.size
        try:
            torch.distributed.all_gather_object(parts, part)
        except RuntimeError as error:
            cause = str(error).splitlines()[0].split("] ", 1)[-1].split(". ")[0]
            raise TorchVQError(f"rank {self.rank} lost the others ({cause}); see the first error above") from None
        return parts

    def from_leader(self, make: Callable[[], Part]) -> Part:
        """What the leader alone makes, for all."""
        return cast(Part, self.gather(make() if self.leads else None)[0])


SOLO = Team()


def join_team(device: torch.device) -> tuple[Team, torch.device]:
    """The team that `torchrun` started, if any, and this process's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return SOLO, device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= torch.cuda.device_count():
            raise TorchVQError(f"--nproc-per-node is over this machine's {torch.cuda.device_count()} GPUs: lower it")
        torch.cuda.set_device(device)
    if not torch.distributed.is_initialized():  # One group serves every job of a sweep.
        report_crash = sys.excepthook
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
        sys.excepthook = report_crash  # Torch wraps it in a buffer, which is lost when the hook ends the process.
    return Team(torch.distributed.get_rank(), torch.distributed.get_world_size()), device
