"""Linear predictive coefficients, by autocorrelation and the Levinson-Durbin recursion."""

import warnings

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.features.framing import FrameTransform, needs_gradient
from torchvq.kernels import Kernels


class LPC(FrameTransform):
    """The predictor a_1 to a_order of each frame, where x[n] is about the sum of a_k x[n - k].

    The defaults are the first paper's. It is solved in float64, as speech is ill-conditioned. For the same
    reason it gives no gradient, and warns when its input needs one.
    """

    def __init__(
        self, sample_rate: int = 8000, order: int = 12, frame_ms: float = 30, hop_ms: float = 20, backend: str = "auto"
    ) -> None:
        super().__init__(order, sample_rate, frame_ms, hop_ms, backend)
        require_range("order", order, 1, min(limits.FEATURE_WIDTH, self.framing.length - 1))

    def of_frames(self, frames: Tensor) -> Tensor:
        return self.kernels.lpc(frames, self.width)

    def traceable(self, frames: Tensor) -> Tensor:
        return Kernels().lpc(frames, self.width)

    def forward(self, waveform: Tensor) -> Tensor:
        if needs_gradient(waveform) and not torch.compiler.is_compiling():
            warnings.warn("LPC gives no gradient: pass waveform.detach(), or use MFCC, which gives one", stacklevel=1)
        return super().forward(waveform.detach())
