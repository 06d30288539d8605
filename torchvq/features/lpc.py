"""Linear predictive coefficients, by autocorrelation and the Levinson-Durbin recursion."""

import torch
from torch import Tensor

from torchvq import limits
from torchvq.errors import require_range
from torchvq.features.framing import FrameTransform


def levinson_durbin(autocorrelation: Tensor) -> Tensor:
    """Predictor coefficients of every frame: (N, order + 1) -> (N, order).

    A frame with no energy gives zeros, and one that a lower order predicts perfectly stops at that order.
    """
    lags = autocorrelation.T.contiguous()  # Frames last, so that each step works on whole rows.
    order, backwards = len(lags) - 1, lags.flip(0)
    predictor, error, floor = torch.zeros_like(lags[1:]), lags[0].clone(), lags[0] * 1e-12
    for k in range(order):
        unexplained = lags[k + 1] - (predictor[:k] * backwards[order - k : order]).sum(0)
        reflection = torch.where(error > floor, unexplained / error, 0.0)
        predictor[:k].addcmul_(predictor[:k].flip(0), reflection, value=-1)
        predictor[k] = reflection
        error.addcmul_(unexplained, reflection, value=-1)
    return predictor.T


class LPC(FrameTransform):
    """The predictor a_1 to a_order of each frame, where x[n] is about the sum of a_k x[n - k].

    The defaults are the first paper's. It is solved in float64, as speech is ill-conditioned.
    """

    def __init__(
        self, sample_rate: int = 8000, order: int = 12, frame_ms: float = 30, hop_ms: float = 20, backend: str = "auto"
    ) -> None:
        super().__init__(order, sample_rate, frame_ms, hop_ms, backend)
        require_range("width", order, 1, min(limits.FEATURE_WIDTH, self.framing.length - 1))

    def of_frames(self, frames: Tensor) -> Tensor:
        return levinson_durbin(self.kernels.autocorrelation(frames, self.width)).to(frames.dtype)
