"""Checks the 8-bit product against NumPy's integers. As a script, it does so for the CPU that Numba is told of."""

import numpy as np
import torch
from numba import njit

from torchvq.kernels.cpu import simd_bytes
from torchvq.kernels.cpu.simd import BLOCK, LANES, store
from torchvq.kernels.cpu.simd_bytes import TOP_LEVEL, byte_products, interleave, least_gains


@njit
def multiply(levels, weights, out):
    products = byte_products(levels.ctypes.data, levels.shape[1], weights.ctypes.data, levels.shape[1])
    for row in range(BLOCK):
        store(out, row * LANES, products[row])


def check(seed, depth):
    """With the top level throughout one row, and weights of one sign, where 16-bit sums would overflow."""
    random = np.random.default_rng(seed)
    levels = random.integers(TOP_LEVEL + 1, size=(BLOCK, depth), dtype=np.uint8)
    levels[0] = TOP_LEVEL
    weights = torch.from_numpy(random.uniform(-1, 1, (LANES, depth)).astype(np.float32))
    weights[:3] = torch.tensor([[1.0], [-1.0], [0.0]])
    whole = (weights / least_gains(weights)[:, None]).round()
    assert whole[3:].abs().amax(1).min() >= 64
    out = np.empty((BLOCK, LANES), np.float32)
    multiply(levels, interleave(whole).numpy(), out)
    np.testing.assert_array_equal(out, levels.astype(np.int64) @ whole.long().numpy().T)


if __name__ == "__main__":
    for seed in range(20):
        check(seed, depth=8 + 48 * seed)
    print(simd_bytes.FAMILY.register_lanes, simd_bytes.FAMILY.add_step.__name__)
