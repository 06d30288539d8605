"""The processes that `torchrun` started, as `Workers`. A lone process is a group of one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch

from torchvq.core.errors import TorchVQError
from torchvq.core.workers import Workers

Part = TypeVar("Part")
Result = TypeVar("Result")

LAUNCH_VARIABLES = ("LOCAL_RANK", "RANK", "MASTER_ADDR", "MASTER_PORT")  # `torchrun` sets them beside WORLD_SIZE.
LONGEST_WAIT = timedelta(days=1)


class ProcessGroup(Workers):
    """Every process must make the same calls, in the same order."""

    def __init__(self, rank: int = 0, count: int = 1) -> None:
        self.rank = rank
        self.count = count

    @staticmethod
    def from_environment() -> ProcessGroup:
        """This process's place in its job. It talks to no other until `join`."""
        size = os.environ.get("WORLD_SIZE") or "1"
        if size == "1":
            return ProcessGroup()
        if missing := [name for name in LAUNCH_VARIABLES if not os.environ.get(name)]:
            raise TorchVQError(
                f"WORLD_SIZE={size} is set, but {missing[0]} is not: start with torchrun, or unset WORLD_SIZE"
            )
        return ProcessGroup(int(os.environ["RANK"]), int(size))

    def claim_gpu(self) -> None:
        """Make the GPU of this process's local rank its current one, before anything runs on another."""
        if self.count == 1 or not torch.cuda.is_available():
            return
        local_rank = int(os.environ["LOCAL_RANK"])
        gpus = torch.cuda.device_count()
        if local_rank >= gpus:
            raise TorchVQError(f"--nproc-per-node is over this machine's {gpus} GPUs: lower it")
        torch.cuda.set_device(local_rank)

    def join(self, device: torch.device) -> torch.device:
        """Connect to the others, if that is still to do. Returns this process's own device of that kind."""
        if self.count == 1:
            return device
        if device.type == "cuda":
            device = torch.device("cuda", torch.cuda.current_device())
        if not torch.distributed.is_initialized():
            report_crash = sys.excepthook
            torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
            sys.excepthook = report_crash  # Torch wraps it in a buffer, which is lost when the hook ends the process.
        return device

    def leave(self) -> None:
        """Only after success: a failed process must exit at once, and NCCL would wait here for the others."""
        if self.count > 1 and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def map(self, work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
        """Parts are dealt out in turn, and every process gets every result."""
        own = [work(part) for part in parts[self.rank :: self.count]]
        by_rank = self.gather(own)
        return [by_rank[number % self.count][number // self.count] for number in range(len(parts))]

    def once(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work."""
        own = work() if self.rank == 0 else None
        return cast(Result, self.gather(own)[0])

    def gather(self, own: Result) -> list[Result]:
        """Every process's value, by rank."""
        if self.count == 1:
            return [own]
        by_rank: list[Any] = [None] * self.count
        try:
            torch.distributed.all_gather_object(by_rank, own)
        except RuntimeError as error:
            cause = str(error).splitlines()[0].split("] ", 1)[-1].split(". ")[0]
            raise TorchVQError(f"rank {self.rank} lost the others ({cause}); see the first error above") from None
        return by_rank
