"""CAM++ (Wang et al., Interspeech 2023) in torch, for any device. This is the specification of the 8-bit form.

A 2-D convolutional front, then a densely connected TDNN whose layers are gated by context-aware masks. Clips of any
lengths share a batch: what lies past a clip's end is zero wherever frames meet, and is left out of every mean.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d, conv2d

from torchvq.models.encoder.layers import SEGMENT_FRAMES, TDNN_STRIDE, Affine, DenseLayer, Layers, Residual

DIMENSIONS = 192
HALVE_FREQUENCY = (2, 1)


def embed(layers: Layers, frames: Tensor, lengths: Tensor) -> Tensor:
    """Mean-normalised filterbanks (B, T, 80), zero past their `lengths` (B,) -> (B, 192)."""
    present = torch.arange(frames.shape[1], device=frames.device) < lengths[:, None, None]
    x = _front(layers, frames.mT[:, None], ~present[:, None])
    x = conv1d(x, *layers.tdnn, stride=TDNN_STRIDE, padding=layers.tdnn.weight.shape[2] // 2).relu_()
    present = present[..., ::TDNN_STRIDE].to(x.dtype)
    for block in layers.blocks:
        for layer in block.layers:
            x = torch.cat([x, _dense_layer(layer, x, present, block.dilation)], 1)
        x = conv1d(_activate(block.norm, x), *block.transit)
    with torch.autocast(x.device.type, enabled=False):
        statistics = _pool_statistics(x.relu_().float(), present.float())
        return conv1d(statistics, *layers.embedding)[..., 0]


def _front(layers: Layers, x: Tensor, absent: Tensor) -> Tensor:
    """(B, 1, 80, T) -> (B, 320, T)."""
    x = _convolve(layers.stem, x, absent).contiguous(memory_format=torch.channels_last).relu_()
    for block in layers.residuals:
        x = _residual(block, x, absent)
    return _convolve(layers.reduction, x, absent, HALVE_FREQUENCY).relu_().flatten(1, 2)


def _residual(block: Residual, x: Tensor, absent: Tensor) -> Tensor:
    stride = HALVE_FREQUENCY if block.shortcut else (1, 1)
    inner = _convolve(block.first, x, absent, stride).relu_()
    shortcut = _convolve(block.shortcut, x, absent, stride) if block.shortcut else x
    return _convolve(block.second, inner, absent).add_(shortcut).relu_()


def _convolve(layer: Affine, x: Tensor, absent: Tensor, stride: tuple[int, int] = (1, 1)) -> Tensor:
    return conv2d(x, *layer, stride=stride, padding=layer.weight.shape[2] // 2).masked_fill_(absent, 0)


def _activate(norm: Affine, x: Tensor) -> Tensor:
    return torch.addcmul(norm.bias[:, None].to(x.dtype), x, norm.weight[:, None].to(x.dtype)).relu_()


def _dense_layer(layer: DenseLayer, x: Tensor, present: Tensor, dilation: int) -> Tensor:
    hidden = conv1d(_activate(layer.norm, x), *layer.bottleneck).relu_().mul_(present)
    local = conv1d(hidden, layer.local, padding=dilation, dilation=dilation)
    context = _segment_means(hidden, present) + hidden.mean(2, keepdim=True) / present.mean(2, keepdim=True)
    mask = conv1d(conv1d(context, *layer.squeeze).relu_(), *layer.excite).sigmoid_()
    return local * mask.repeat_interleave(SEGMENT_FRAMES, 2)[..., : x.shape[2]]


def _segment_means(x: Tensor, present: Tensor) -> Tensor:
    share_present = avg_pool1d(present, SEGMENT_FRAMES, ceil_mode=True)
    return avg_pool1d(x, SEGMENT_FRAMES, ceil_mode=True) / share_present.clamp(min=1 / SEGMENT_FRAMES)


def _pool_statistics(x: Tensor, present: Tensor) -> Tensor:
    """Each channel's mean, then each one's deviation: (B, C, T) -> (B, 2C, 1)."""
    counts = present.sum(2, keepdim=True)
    means = (x * present).sum(2, keepdim=True) / counts
    variances = ((x - means) * present).square_().sum(2, keepdim=True) / (counts - 1)
    return torch.cat([means, variances.sqrt_()], 1)
