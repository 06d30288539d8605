"""CAM++ with 8-bit products, for the CPU. It takes one clip at a time, whose work then stays in the core's caches."""

import torch
from numpy.typing import NDArray as Array
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels.cpu import convolutions, dense_blocks
from torchvq.kernels.cpu.convolutions import Levels
from torchvq.models.encoder.campplus import pointwise
from torchvq.models.encoder.layers import FILTERS, TDNN_STRIDE, Affine, Layers
from torchvq.models.encoder.rounding import round_1d, round_2d, round_block, with_bias_last


class QuantizedCamPlusPlus:
    def __init__(self, layers: Layers) -> None:
        channels = len(layers.stem.weight)
        identity = Affine(torch.eye(channels)[..., None, None], torch.zeros(channels))
        self._stem = with_bias_last(layers.stem._replace(weight=layers.stem.weight.mT))
        self._residuals = []
        frequencies = FILTERS
        for block in layers.residuals:
            stride = 2 if block.shortcut else 1
            frequencies //= stride
            first = round_2d(block.first, frequencies, stride)
            second = round_2d(block.second, frequencies, stride=1)
            shortcut = round_2d(block.shortcut or identity, frequencies, stride)
            self._residuals.append((first, second._replace(biases=second.biases + shortcut.biases), shortcut))
        self._reduction = round_2d(layers.reduction, frequencies // 2, stride=2)
        self._no_shortcut = self._reduction._replace(positions=0)
        channels_last = layers.tdnn.weight.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1, 2)
        self._tdnn = round_1d(layers.tdnn._replace(weight=channels_last))._replace(time_stride=TDNN_STRIDE)
        self._blocks = [(round_block(block), round_1d(block.transit)) for block in layers.blocks]
        self._embedding = layers.embedding

    def __call__(self, clips: Ragged) -> Tensor:
        """Filterbanks (frames, 80) of three frames or more -> (B, 192)."""
        return torch.stack([pointwise(self._embedding, self._statistics(frames.numpy())) for frames in clips])

    def _statistics(self, frames: Array) -> Tensor:
        x = convolutions.project(self._front(frames), self._tdnn)
        for block, transit in self._blocks:
            x = dense_blocks.dense_block(x, block, transit)
        return torch.from_numpy(dense_blocks.pool_statistics(x))

    def _front(self, frames: Array) -> Levels:
        x = convolutions.stem(frames, frames.mean(0), self._stem)
        for first, second, shortcut in self._residuals:
            inner = convolutions.convolve(x, first, x, self._no_shortcut)
            x = convolutions.convolve(inner, second, x, shortcut)
        return convolutions.convolve(x, self._reduction, x, self._no_shortcut)
