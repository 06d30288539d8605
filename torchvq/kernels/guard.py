"""A fused kernel is used only once it has matched the reference on this hardware, and only while it runs."""

import logging
from functools import cache, cached_property, partial
from typing import Any

import torch

from torchvq.core.errors import TorchVQError
from torchvq.core.isolation import isolated
from torchvq.core.memory import retry_in_smaller_chunks
from torchvq.core.threads import all_torch_threads
from torchvq.kernels.examples import EXAMPLES, TOLERANCE, Variant, error_of
from torchvq.kernels.fused import FusedKernels
from torchvq.kernels.reference import Kernels
from torchvq.kernels.verdicts import Verdicts

# These are the input's or the machine's, and the reference would meet them too.
NOT_THE_KERNELS_FAULT = (TorchVQError, MemoryError, torch.OutOfMemoryError)
LONGEST_CAUSE = 200

_REFERENCE = Kernels()


@cache
def say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:LONGEST_CAUSE]


class GuardedKernels(Kernels):
    """Sends each primitive to `fused` where that is trusted, and otherwise to the reference."""

    def __init__(self, device: torch.device, fused: FusedKernels | None) -> None:
        self.name = (fused or _REFERENCE).name
        self.search_repays = (fused or _REFERENCE).search_repays  # type: ignore[method-assign]
        self._device = device
        self._fused = fused
        self._trusted: dict[tuple[str, Variant], bool] = {}
        for primitive in EXAMPLES:
            setattr(self, primitive, partial(self._run, primitive))

    def _run(self, primitive: str, *arguments: Any, **options: Any) -> Any:
        return retry_in_smaller_chunks(partial(self._attempt, primitive, arguments, options))

    def _attempt(self, primitive: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        fault = None
        if self._fused and primitive in self._fused.primitives:
            variant = self._fused.variant(primitive, *arguments, **options)
            try:
                if self._is_trusted(primitive, variant):
                    return getattr(self._fused, primitive)(*arguments, **options)
            except NOT_THE_KERNELS_FAULT:
                raise
            except Exception as error:
                fault = first_line(error)
        with all_torch_threads():
            result = getattr(_REFERENCE, primitive)(*arguments, **options)
        if fault:  # Only now: had the reference raised too, the arguments would be to blame.
            self._trusted[primitive, variant] = False
            say_once(f"using the slower torch back end where {self.name} fails ({fault}); see torchvq selftest")
        return result

    def _is_trusted(self, primitive: str, variant: Variant) -> bool:
        if (primitive, variant) not in self._trusted:
            right = self._verdicts.recall(primitive, variant)
            if right is None:
                right = self._check(primitive, variant)
                self._verdicts.remember(primitive, variant, right)
            if not right:
                say_once(
                    f"using the slower torch back end for {primitive}, which {self.name} gets wrong on this machine;"
                    " please report the output of torchvq selftest"
                )
            self._trusted[primitive, variant] = right
        return self._trusted[primitive, variant]

    @isolated()
    def _check(self, primitive: str, variant: Variant) -> bool:
        assert self._fused
        say_once(f"compiling the {self.name} kernels for this machine; later runs will not wait for this")
        try:
            return error_of(self._fused, self._device, primitive, variant) <= TOLERANCE
        except torch.AcceleratorError:  # It may have taken this process's GPU with it. The next process is spared.
            self._verdicts.remember(primitive, variant, False)
            raise

    @cached_property
    def _verdicts(self) -> Verdicts:
        assert self._fused
        return Verdicts(self._fused.cache_folder(), self._fused.compiled_for(self._device))
