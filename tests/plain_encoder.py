"""CAM++ (Wang et al., Interspeech 2023) layer by layer, with nothing folded, masked or rounded.

It is the tests' oracle, the benchmark's plain torch peer, and what is exported for the ONNX peers.
"""

import torch
from torch import Tensor
from torch.nn import functional

BLOCK_DILATIONS = (1, 2, 2)
# Context is pooled over the clip, and over segments of this many of the TDNN's frames.
SEGMENT_FRAMES = 100


class PlainCamPlusPlus(torch.nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, frames: Tensor) -> Tensor:
        """Mean-normalised filterbanks of one length, (B, T, 80) -> (B, 192)."""
        x = self._front(frames.transpose(1, 2)[:, None])
        x = functional.conv1d(x, self.weights["xvector.tdnn.linear.weight"], stride=2, padding=2)
        x = self._norm(x, "xvector.tdnn.nonlinear.batchnorm").relu()
        for block, dilation in enumerate(BLOCK_DILATIONS, 1):
            layers = sum(f".block{block}." in name and "linear_local" in name for name in self.weights)
            for layer in range(1, layers + 1):
                x = torch.cat([x, self._dense_layer(x, f"xvector.block{block}.tdnnd{layer}", dilation)], 1)
            x = self._norm(x, f"xvector.transit{block}.nonlinear.batchnorm").relu()
            x = self._linear(x, f"xvector.transit{block}.linear")
        x = self._norm(x, "xvector.out_nonlinear.batchnorm").relu()
        statistics = torch.cat([x.mean(2), x.std(2)], 1)
        embeddings = self._linear(statistics[..., None], "xvector.dense.linear")
        return self._norm(embeddings, "xvector.dense.nonlinear.batchnorm")[..., 0]

    def _front(self, x: Tensor) -> Tensor:
        x = self._convolve(x, "head.conv1", "head.bn1").relu()
        for layer in ("head.layer1", "head.layer2"):
            x = self._residual(x, f"{layer}.0", stride=2)
            x = self._residual(x, f"{layer}.1", stride=1)
        return self._convolve(x, "head.conv2", "head.bn2", stride=2).relu().flatten(1, 2)

    def _residual(self, x: Tensor, name: str, stride: int) -> Tensor:
        inner = self._convolve(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        inner = self._convolve(inner, f"{name}.conv2", f"{name}.bn2")
        shortcut = x if stride == 1 else self._convolve(x, f"{name}.shortcut.0", f"{name}.shortcut.1", stride)
        return (inner + shortcut).relu()

    def _dense_layer(self, x: Tensor, name: str, dilation: int) -> Tensor:
        x = self._linear(self._norm(x, f"{name}.nonlinear1.batchnorm").relu(), f"{name}.linear1")
        x = self._norm(x, f"{name}.nonlinear2.batchnorm").relu()
        kernel = self.weights[f"{name}.cam_layer.linear_local.weight"]
        local = functional.conv1d(x, kernel, padding=dilation, dilation=dilation)
        segments = functional.avg_pool1d(x, SEGMENT_FRAMES, ceil_mode=True)
        context = segments + x.mean(2, keepdim=True)
        hidden = self._linear(context, f"{name}.cam_layer.linear1").relu()
        mask = self._linear(hidden, f"{name}.cam_layer.linear2").sigmoid()
        return local * mask.repeat_interleave(SEGMENT_FRAMES, 2)[..., : x.shape[2]]

    def _convolve(self, x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        kernel = self.weights[f"{name}.weight"]
        return self._norm(functional.conv2d(x, kernel, stride=(stride, 1), padding=kernel.shape[2] // 2), norm)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return functional.conv1d(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        parts = (self.weights.get(f"{name}.{part}") for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *parts)
