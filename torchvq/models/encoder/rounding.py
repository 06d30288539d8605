"""Layers rounded to 8 bits, and laid out for the CPU's kernels."""

import numpy as np
import torch
from numpy.typing import NDArray as Array
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchvq.kernels.cpu.convolutions import BORDER, Convolution
from torchvq.kernels.cpu.dense_blocks import Dense
from torchvq.kernels.cpu.simd_bytes import interleave, least_gains
from torchvq.models.encoder.layers import SEGMENT_FRAMES, Affine, DenseBlock


def round_1d(layer: Affine) -> Convolution:
    return _round(layer, layer.weight.mT)


def round_2d(layer: Affine, frequencies: int, stride: int) -> Convolution:
    """To give `frequencies` outputs. Neighbouring frequencies adjoin in a frame, so one tap reads them all."""
    _, channels, height, _ = layer.weight.shape
    convolution = _round(layer, layer.weight.permute(0, 3, 2, 1).flatten(2))
    start = BORDER - height // 2 * channels
    return convolution._replace(positions=frequencies, position_stride=stride * channels, start=start)


def round_block(block: DenseBlock) -> Dense:
    norms = [torch.stack([norm.weight, norm.bias], 1) for norm in (*(own.norm for own in block.layers), block.norm)]
    bottlenecks = [round_1d(layer.bottleneck) for layer in block.layers]
    local_layers = [round_1d(layer.local) for layer in block.layers]
    return Dense(
        norms=pad_sequence(norms, batch_first=True).mT.contiguous().numpy(),
        bottleneck_weights=_stack([layer.weights for layer in bottlenecks]),
        bottleneck_gains=_stack([layer.gains for layer in bottlenecks]),
        bottleneck_biases=_stack([layer.biases for layer in bottlenecks]),
        local_weights=_stack([layer.weights for layer in local_layers]),
        local_gains=_stack([layer.gains for layer in local_layers]),
        local_biases=_stack([layer.biases for layer in local_layers]),
        squeezes=_stack([with_bias_last(layer.squeeze) for layer in block.layers]),
        excites=_stack([with_bias_last(layer.excite) for layer in block.layers]),
        dilation=block.dilation,
        segment_frames=SEGMENT_FRAMES,
    )


def with_bias_last(layer: Affine) -> Array:
    """A layer that stays in floats: (inputs + 1, outputs)."""
    return torch.cat([layer.weight.flatten(1).T, layer.bias[None]]).numpy()


def _round(layer: Affine, weight: Tensor) -> Convolution:
    """`weight` is (outputs, taps, depth), where the depth runs through the input's channels once or more.

    Inputs are never negative, so most of the rounding error is a constant. That is taken out of the bias, with the
    inputs' means as the batch norms give them (Nagel et al., 2019). No audio is needed.
    """
    _, taps, depth = weight.shape
    weight = weight.contiguous()
    gains = least_gains(weight)
    exact = weight / gains[..., None]
    whole = exact.round()
    bias = layer.bias
    if layer.source:
        means = layer.source.rectified_means()
        errors = exact.sub_(whole) @ means.repeat(depth // len(means))
        bias = bias + (errors * gains).sum(1)
    return Convolution(interleave(whole).numpy(), gains.T.contiguous().numpy(), bias.numpy(), taps, depth)


def _stack(arrays: list[Array[np.generic]]) -> Array:
    """Padded to the longest, in torch's memory, which starts on a cache line."""
    return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True).numpy()
