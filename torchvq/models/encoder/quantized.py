"""CAM++ with 8-bit products, for the CPU. A clip's work stays in one core's caches, so there are no batches."""

import numpy as np
import torch
from numpy.typing import NDArray as Array
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from torchvq.kernels.cpu import convolutions
from torchvq.kernels.cpu.convolutions import BORDER, Convolution, Dense, Levels
from torchvq.kernels.cpu.simd import BLOCK, LANES
from torchvq.kernels.cpu.simd_bytes import GROUP, LARGEST_SUM_OF_WEIGHTS, STEP
from torchvq.models.encoder.layers import SEGMENT_FRAMES, TDNN_STRIDE, Affine, DenseBlock, Layers

LARGEST_WEIGHT = 127
CACHE_LINE = 64


class QuantizedCamPlusPlus:
    def __init__(self, layers: Layers, frequencies: int) -> None:
        channels = len(layers.stem.weight)
        identity = Affine(torch.eye(channels)[..., None, None], torch.zeros(channels))
        self._stem = _with_bias_last(Affine(layers.stem.weight.mT, layers.stem.bias))
        self._residuals = []
        for block in layers.residuals:
            stride = 2 if block.shortcut else 1
            frequencies //= stride
            shortcut = block.shortcut or identity
            first = _convolution_2d(block.first, frequencies, stride)
            second = _convolution_2d(Affine(block.second.weight, block.second.bias + shortcut.bias), frequencies, 1)
            self._residuals.append((first, second, _convolution_2d(shortcut, frequencies, stride)))
        self._reduction = _convolution_2d(layers.reduction, frequencies // 2, 2)
        self._no_shortcut = self._reduction._replace(positions=0)
        channels_last = layers.tdnn.weight.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1, 2)
        self._tdnn = _convolution_1d(Affine(channels_last, layers.tdnn.bias))._replace(time_stride=TDNN_STRIDE)
        self._blocks = [(_stack(block), _convolution_1d(block.transit)) for block in layers.blocks]
        self._embedding = layers.embedding

    def __call__(self, frames: Tensor) -> Tensor:
        """One clip's mean-normalised filterbank (T, 80) -> (192,)."""
        count = -(-len(frames) // TDNN_STRIDE)
        rows = count + -count % BLOCK
        x = _aligned_empty((rows, self._blocks[0][1].depth), np.float32)
        convolutions.project(self._front(frames), self._tdnn, x)
        np.maximum(x[:, : len(self._tdnn.gains)], 0, out=x[:, : len(self._tdnn.gains)])
        widths = [transit.depth for _, transit in self._blocks[1:]] + [len(self._blocks[-1][1].gains)]
        for (block, transit), width in zip(self._blocks, widths):
            out = _aligned_empty((rows, width), np.float32)
            convolutions.dense_block(x, count, block, transit, out)
            x = out
        outputs = torch.from_numpy(x[:count]).relu_()
        means = outputs.mean(0)
        deviations = outputs.sub_(means).square_().sum(0).div_(count - 1).sqrt_()
        return torch.addmv(self._embedding.bias, self._embedding.weight[..., 0], torch.cat([means, deviations]))

    def _front(self, frames: Tensor) -> Levels:
        x = convolutions.stem(pad(frames, (1, 1, 1, 1)).numpy(), self._stem)
        for first, second, shortcut in self._residuals:
            inner = convolutions.convolve(x, first, x, self._no_shortcut)
            x = convolutions.convolve(inner, second, x, shortcut)
        return convolutions.convolve(x, self._reduction, x, self._no_shortcut)


def _aligned_empty(shape: tuple[int, int], dtype: type) -> Array:
    return torch.empty(shape).numpy()


def _with_bias_last(layer: Affine) -> Array:
    return torch.cat([layer.weight.flatten(1).T, layer.bias[None]]).numpy()


def _round_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """(outputs, taps, depth) -> int8 in the order that the kernels read, and each output's gain."""
    flat = weight.flatten(1)
    pairs = flat.view(len(flat), -1, 2, 2, 2)
    sizes = pairs.abs().sum((2, 4)) + pairs.sum((2, 4)).abs()
    gains = torch.maximum(flat.abs().amax(1) / LARGEST_WEIGHT, sizes.amax((1, 2)) / 2 / (LARGEST_SUM_OF_WEIGHTS - 2))
    whole = (flat / gains[:, None].clamp(min=1e-30)).round_().to(torch.int8)
    groups = whole.view(torch.int32).unflatten(0, (-1, LANES))
    return groups.mT.contiguous().view(torch.int8).flatten(), gains


def _convolution(weight: Tensor, bias: Tensor) -> Convolution:
    _, taps, depth = weight.shape
    whole, gains = _round_weights(weight.contiguous())
    return Convolution(whole.numpy(), gains.numpy(), bias.numpy(), taps, depth)


def _convolution_1d(layer: Affine) -> Convolution:
    return _convolution(layer.weight.mT, layer.bias)


def _convolution_2d(layer: Affine, frequencies: int, stride: int) -> Convolution:
    """Neighbouring frequencies adjoin in a frame, so one tap reads them all."""
    _, channels, height, _ = layer.weight.shape
    convolution = _convolution(layer.weight.permute(0, 3, 2, 1).flatten(2), layer.bias)
    start = BORDER - height // 2 * channels
    return convolution._replace(positions=frequencies, position_stride=stride * channels, start=start)


def _stack(block: DenseBlock) -> Dense:
    def padded(tensors: list[Tensor]) -> Array:
        return pad_sequence(tensors, batch_first=True).numpy()

    norms = [*(layer.norm for layer in block.layers), block.norm]
    bottlenecks = [_round_weights(layer.bottleneck.weight.mT.contiguous()) for layer in block.layers]
    locals_ = [_round_weights(layer.local.mT.contiguous()) for layer in block.layers]
    return Dense(
        norms=np.stack([padded([norm.weight for norm in norms]), padded([norm.bias for norm in norms])], 1),
        bottleneck_weights=padded([weights for weights, _ in bottlenecks]),
        bottleneck_gains=padded([gains for _, gains in bottlenecks]),
        bottleneck_biases=padded([layer.bottleneck.bias for layer in block.layers]),
        local_weights=padded([weights for weights, _ in locals_]),
        local_gains=padded([gains for _, gains in locals_]),
        squeezes=torch.stack([torch.from_numpy(_with_bias_last(layer.squeeze)) for layer in block.layers]).numpy(),
        excites=torch.stack([torch.from_numpy(_with_bias_last(layer.excite)) for layer in block.layers]).numpy(),
        dilation=block.dilation,
        segment_frames=SEGMENT_FRAMES,
    )
