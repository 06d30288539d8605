"""The 8-bit product is exact, on this CPU and on the older families that it can stand in for."""

import os
import subprocess
import sys

import byte_products
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchvq.kernels.cpu.simd import PROCESSOR
from torchvq.kernels.cpu.simd_bytes import FAMILY

pytestmark = pytest.mark.skipif(FAMILY is None, reason="this CPU has no 8-bit products")


@given(seed=st.integers(0, 1000), steps=st.integers(1, 128))
def test_products_are_exact(seed, steps):
    byte_products.check(seed, depth=8 * steps)


@pytest.mark.parametrize(
    ("features", "family"),
    [
        ("+avx2,+fma", "8 _add_with_pairs"),
        ("+avx2,+fma,+avxvnni", "8 _add_with_vnni"),
        ("+avx512f,+avx512bw", "16 _add_with_pairs"),
    ],
)
def test_on_other_families(features, family):
    if not all(feature in PROCESSOR for feature in features.split(",")):
        pytest.skip(f"needs a CPU with {features}")
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    finished = subprocess.run([sys.executable, byte_products.__file__], env=environment, capture_output=True, text=True)
    assert finished.stdout.strip() == family, finished.stderr
