"""CAM++ (Wang et al., Interspeech 2023) in torch, for any device. This is the reference for the 8-bit form.

A 2-D convolutional front, then a densely connected TDNN whose layers are gated by context-aware masks. Clips of any
lengths share a batch: what lies past a clip's end is zero wherever frames meet, and is left out of every mean.
The TDNN is written as matrix products, since cuDNN would plan each of its layers anew for every length.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv2d, linear, pad

from torchvq.core.ragged import Ragged
from torchvq.models.encoder.layers import SEGMENT_FRAMES, TDNN_STRIDE, Affine, DenseBlock, DenseLayer, Layers, Residual

DIMENSIONS = 192
HALVE_FREQUENCY = (2, 1)


class Pooling(NamedTuple):
    """Which of a batch's frames go into each mean."""

    present: Tensor  # (B, T, 1), 0 past a clip's end
    context: Tensor  # (B, segments, T): each frame's share in its segment's mean, plus that in its clip's
    segment_of_frame: Tensor  # (T,)

    @staticmethod
    def of(present: Tensor, dtype: torch.dtype) -> "Pooling":
        count = present.shape[1]
        segment_of_frame = torch.arange(count, device=present.device) // SEGMENT_FRAMES
        segments = torch.arange(-(-count // SEGMENT_FRAMES), device=present.device)
        in_clip = present[:, None]
        in_segment = in_clip & (segment_of_frame == segments[:, None])
        context = in_segment / in_segment.sum(2, keepdim=True).clamp(min=1) + in_clip / in_clip.sum(2, keepdim=True)
        return Pooling(present[..., None].to(dtype), context.to(dtype), segment_of_frame)


class CamPlusPlus:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers

    def __call__(self, clips: Ragged) -> Tensor:
        """Filterbanks (frames, 80) of three frames or more -> (B, 192)."""
        dtype = self.layers.stem.weight.dtype
        frames = clips.padded()
        present = torch.arange(frames.shape[1], device=frames.device) < clips.device_offsets.diff()[:, None]
        centred = (frames - clips.reduce("mean")[:, None]) * present[..., None]
        x = self._front(centred.to(dtype).mT[:, None], ~present[:, None, None])
        tdnn = self.layers.tdnn
        x = conv1d(x, tdnn.weight, tdnn.bias, TDNN_STRIDE, padding=tdnn.weight.shape[2] // 2).relu_().mT
        pooling = Pooling.of(present[:, ::TDNN_STRIDE], dtype)
        for block in self.layers.blocks:
            x = _dense_block(block, x, pooling)
        return pointwise(self.layers.embedding, _pool_statistics(x.relu_().float(), pooling.present.float()))

    def _front(self, x: Tensor, absent: Tensor) -> Tensor:
        """(B, 1, 80, T) -> (B, 320, T)."""
        x = _convolve(self.layers.stem, x, absent).contiguous(memory_format=torch.channels_last).relu_()
        for block in self.layers.residuals:
            x = _residual(block, x, absent)
        return _convolve(self.layers.reduction, x, absent, HALVE_FREQUENCY).relu_().flatten(1, 2)


def pointwise(layer: Affine, x: Tensor) -> Tensor:
    """A convolution of one tap, with channels last."""
    return linear(x, layer.weight[..., 0], layer.bias)


def _convolve(layer: Affine, x: Tensor, absent: Tensor, stride: tuple[int, int] = (1, 1)) -> Tensor:
    return conv2d(x, layer.weight, layer.bias, stride, padding=layer.weight.shape[2] // 2).masked_fill_(absent, 0)


def _residual(block: Residual, x: Tensor, absent: Tensor) -> Tensor:
    stride = HALVE_FREQUENCY if block.shortcut else (1, 1)
    inner = _convolve(block.first, x, absent, stride).relu_()
    shortcut = _convolve(block.shortcut, x, absent, stride) if block.shortcut else x
    return _convolve(block.second, inner, absent).add_(shortcut).relu_()


def _activate(norm: Affine, x: Tensor) -> Tensor:
    return torch.addcmul(norm.bias, x, norm.weight).relu_()


def _dense_block(block: DenseBlock, x: Tensor, pooling: Pooling) -> Tensor:
    """(B, T, channels) in and out."""
    filled = x.shape[2]
    x = pad(x, (0, len(block.norm.weight) - filled))
    for layer in block.layers:
        added = _dense_layer(layer, x[..., :filled], pooling, block.dilation)
        x[..., filled : filled + added.shape[2]] = added
        filled += added.shape[2]
    return pointwise(block.transit, _activate(block.norm, x))


def _dense_layer(layer: DenseLayer, x: Tensor, pooling: Pooling, dilation: int) -> Tensor:
    hidden = pointwise(layer.bottleneck, _activate(layer.norm, x)).relu_().mul_(pooling.present)
    context = pooling.context @ hidden
    masks = pointwise(layer.excite, pointwise(layer.squeeze, context).relu_()).sigmoid_()
    return _three_taps(layer.local.weight, hidden, dilation) * masks.index_select(1, pooling.segment_of_frame)


def _three_taps(weight: Tensor, x: Tensor, dilation: int) -> Tensor:
    earlier, total, later = linear(x, weight.permute(2, 0, 1).flatten(0, 1)).chunk(3, 2)
    total[:, dilation:].add_(earlier[:, :-dilation])
    total[:, :-dilation].add_(later[:, dilation:])
    return total


def _pool_statistics(x: Tensor, present: Tensor) -> Tensor:
    """Each channel's mean, then each one's deviation: (B, T, C) -> (B, 2C)."""
    counts = present.sum(1)
    means = (x * present).sum(1) / counts
    variances = ((x - means[:, None]) * present).square_().sum(1) / (counts - 1)
    return torch.cat([means, variances.sqrt_()], 1)
