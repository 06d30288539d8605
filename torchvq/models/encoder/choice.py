"""The fastest form of the network that is shown to work on this hardware."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, offsets_of
from torchvq.kernels import Compute
from torchvq.kernels.choice import fused_kernels
from torchvq.kernels.guard import NOT_THE_KERNELS_FAULT, first_line, say_once
from torchvq.kernels.verdicts import Verdicts
from torchvq.models.base import Tensors
from torchvq.models.encoder.campplus import CamPlusPlus
from torchvq.models.encoder.layers import FILTERS, fold

Network = Callable[[Ragged], Tensor]

# The largest cosine distance from the reference.
TOLERANCE = 0.01
CHECK_LENGTHS = (211, 50)
CHECK_DEVIATION = 3.0


def choose_network(published: Tensors, compute: Compute) -> Network:
    try:
        if network := lower_precision(published, compute):
            if compute.device.type == "cpu":
                _require_accurate(network, published, compute.device)
            return network
    except NOT_THE_KERNELS_FAULT:
        raise
    except Exception as error:
        say_once(f"using the slower torch encoder, as the fast one fails ({first_line(error)}); see torchvq selftest")
    return CamPlusPlus(fold(published))


def lower_precision(published: Tensors, compute: Compute) -> Network | None:
    """For `backend=auto`: float16 on a GPU, and 8 bits on a CPU that has such products. It is not checked."""
    if compute.backend == "auto" and compute.device.type == "cuda":
        return CamPlusPlus(fold(published, torch.float16))
    if compute.kernels.name != "numba":
        return None
    from torchvq.kernels.cpu.simd_bytes import FAMILY
    from torchvq.models.encoder.quantized import QuantizedCamPlusPlus

    return QuantizedCamPlusPlus(fold(published)) if FAMILY else None


def check_clips(device: torch.device) -> Ragged:
    """Seeded noise in place of filterbanks."""
    noise = torch.randn(sum(CHECK_LENGTHS), FILTERS, generator=torch.Generator().manual_seed(0))
    return Ragged(CHECK_DEVIATION * noise.to(device), offsets_of(CHECK_LENGTHS))


def error_of(network: Network, published: Tensors, device: torch.device) -> float:
    """The largest cosine distance from the network in float32."""
    clips = check_clips(device)
    distances = 1 - torch.cosine_similarity(network(clips), CamPlusPlus(fold(published))(clips))
    return float(distances.nan_to_num(math.inf).max())


def _require_accurate(network: Network, published: Tensors, cpu: torch.device) -> None:
    """Only a pass is remembered, so a mended installation needs nothing more."""
    fused = fused_kernels(cpu)
    verdicts = Verdicts(fused.cache_folder(), fused.compiled_for(cpu))
    if verdicts.recall("encoder", ()):
        return
    say_once(f"compiling the {fused.name} kernels for this machine; later runs will not wait for this")
    error = error_of(network, published, cpu)
    if error > TOLERANCE:
        raise ArithmeticError(f"its embeddings are off by a cosine distance of {error:.2g}")
    verdicts.remember("encoder", (), True)
