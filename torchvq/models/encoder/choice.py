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
from torchvq.models.encoder.layers import FILTERS, Layers, fold

Network = Callable[[Ragged], Tensor]

# The largest cosine distance from the reference.
TOLERANCE = 0.01
CHECK_LENGTHS = (211, 50)
CHECK_DEVIATION = 3.0


def choose_network(published: Tensors, compute: Compute) -> Network:
    """Float32 for `backend=torch`. Otherwise float16 on a GPU, and 8 bits on a CPU that has such products."""
    if compute.backend == "auto" and compute.device.type == "cuda":
        return CamPlusPlus(fold(published, torch.float16))
    layers = fold(published)
    if compute.kernels.name == "numba":
        try:
            return _checked_quantized(layers, compute.device) or CamPlusPlus(layers)
        except NOT_THE_KERNELS_FAULT:
            raise
        except Exception as error:
            say_once(f"using the slower torch encoder, as the 8-bit one fails ({first_line(error)})")
    return CamPlusPlus(layers)


def distance_between(network: Network, reference: Network, device: torch.device) -> float:
    """The largest cosine distance, on seeded noise."""
    noise = torch.randn(sum(CHECK_LENGTHS), FILTERS, generator=torch.Generator().manual_seed(0))
    clips = Ragged(CHECK_DEVIATION * noise.to(device), offsets_of(CHECK_LENGTHS))
    distances = 1 - torch.cosine_similarity(network(clips), reference(clips))
    return float(distances.nan_to_num(math.inf).max())


def _checked_quantized(layers: Layers, cpu: torch.device) -> Network | None:
    from torchvq.kernels.cpu.simd_bytes import FAMILY
    from torchvq.models.encoder.quantized import QuantizedCamPlusPlus

    if FAMILY is None:
        return None
    network = QuantizedCamPlusPlus(layers)
    fused = fused_kernels(cpu)
    verdicts = Verdicts(fused.cache_folder(), fused.compiled_for(cpu))
    # Only a pass is kept. A failure is checked again each time, so that a mended installation needs no more.
    if not verdicts.recall("encoder", ()):
        say_once("compiling the numba kernels for this machine; later runs will not wait for this")
        distance = distance_between(network, CamPlusPlus(layers), cpu)
        if distance > TOLERANCE:
            raise ArithmeticError(f"its embeddings are off by a cosine distance of {distance:.2g} on this machine")
        verdicts.remember("encoder", (), True)
    return network
