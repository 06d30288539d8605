"""Keeping a caller's torch settings out of our results, and leaving them as they were."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import backends

from torchvq.core.memory import OutOfMemory
from torchvq.core.threads import one_torch_thread

REDUCED_PRECISIONS = ("tf32", "bf16")


@contextmanager
def isolated() -> Iterator[None]:
    """Around every public entry point, as a block or a decorator. Never held across a `yield`.

    Inside, there is no autocast, new tensors are float32 on the CPU, products are in full precision, and torch stays
    on the calling thread.
    """
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(one_torch_thread())
        stack.enter_context(_plain_float32(os.getpid()))
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise OutOfMemory from error


class _PlainFloat32:
    """Torch keeps the default dtype and the precision of products for the whole process.

    So each call to enter overrides what it must, and the last to leave puts everything back.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if torch.get_default_dtype() != torch.float32:
                self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32)
            self._override_older_switch()
            self._override_precisions()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()

    def _override_older_switch(self) -> None:
        """Torch raises on reading `set_float32_matmul_precision`'s value while the newer settings differ from it."""
        with suppress(RuntimeError):
            precision = torch.get_float32_matmul_precision()
            if precision != "highest":
                self._remember(backends.cuda.matmul)
                self._remember(backends.mkldnn.matmul)  # type: ignore[attr-defined]
                self._undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")

    def _override_precisions(self) -> None:
        """From the general to the particular, so that a setting which only inherits its value is left to inherit."""
        cudnn: Any = backends.cudnn
        mkldnn: Any = backends.mkldnn
        self._override_if_reduced(backends, mkldnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn, cudnn, backends.cuda.matmul)
        if torch.cuda.is_initialized():
            if cudnn.fp32_precision != "ieee":  # Its convolutions take TF32 unless told otherwise.
                self._override(cudnn)
            self._override_if_reduced(cudnn.conv, cudnn.rnn)

    def _override_if_reduced(self, *settings: Any) -> None:
        for setting in settings:
            if setting.fp32_precision in REDUCED_PRECISIONS:
                self._override(setting)

    def _override(self, setting: Any) -> None:
        self._remember(setting)
        setting.fp32_precision = "ieee"

    def _remember(self, setting: Any) -> None:
        self._undo.callback(setattr, setting, "fp32_precision", setting.fp32_precision)


_BY_PROCESS: dict[int, _PlainFloat32] = {}


def _plain_float32(process: int) -> _PlainFloat32:
    """One for each process, because a forked child may inherit the lock while it is held."""
    return _BY_PROCESS.get(process) or _BY_PROCESS.setdefault(process, _PlainFloat32())
