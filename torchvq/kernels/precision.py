"""How every back end keeps float32 accuracy at any offset and scale.

The fast form of a squared distance, |x|^2 - 2 x.c + |c|^2, loses about 1e-7 |x|^2 to rounding.
So points are centred and scaled first, and distances too small to trust are redone by subtraction.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from torch import Tensor

from torchvq.core.errors import TorchVQError

# A squared distance under this share of the frame's squared norm is redone.
CLOSE = 2.0**-8
# The Lloyd step needs only the right codeword, so it redoes a tile of frames under this share.
CLOSE_TO_ASSIGN = 2.0**-13
# The standard errors of benefit of the doubt that fast search gives a speaker.
DOUBT = 5.0
# The least chance that the forward algorithm gives a state, so that its logarithm is finite.
UNREACHED = 1e-37
# A posterior too small to be worth an outer product. Most are.
NEGLIGIBLE = 0.01
# A predictor that leaves under this share of a frame's energy is perfect.
PREDICTED = 1e-12
# Past any distance, and still finite in float32.
FAR = 3e38
# The log weight of a component that only fills a block.
NEVER = -1e38
# A scale and its inverse must both be normal float32 numbers.
LARGEST_EXPONENT = 120
# The centre need only be rough, so it is the mean of about this many codewords of this many speakers.
CENTRE_CODEWORDS = 8
CENTRE_SPEAKERS = 32


class Origin(NamedTuple):
    """`(x - centre) * scale` is near zero, with coordinates under 2. The scale is a power of two."""

    centre: Tensor
    scale: float

    @staticmethod
    def of(codebooks: Tensor) -> Origin:
        count, size, _ = codebooks.shape
        speaker_step = max(1, count // CENTRE_SPEAKERS)
        codeword_step = max(1, size // CENTRE_CODEWORDS)
        sample = codebooks[::speaker_step, ::codeword_step]
        return Origin(sample.double().mean((0, 1)).float(), _scale_for(codebooks))

    def covering(self, frames: Tensor) -> Origin:
        return Origin(self.centre, min(self.scale, _scale_for(frames)))

    def apply(self, points: Tensor) -> Tensor:
        return points * self.scale - self.centre * self.scale


def _scale_for(points: Tensor) -> float:
    values = points.numpy() if points.is_cpu else points  # NumPy's reductions are quicker on one thread.
    peak = max(float(values.max()), -float(values.min())) if points.numel() else 0.0
    if not math.isfinite(peak):
        raise TorchVQError("frames and codebooks must be finite: remove the NaN or infinite values")
    exponent = math.frexp(peak)[1] if peak else -LARGEST_EXPONENT
    return 2.0 ** -max(-LARGEST_EXPONENT, min(LARGEST_EXPONENT, exponent))
