"""CAM++'s layers, from the tensors that 3D-Speaker publishes, with each batch norm folded into a neighbour."""

from itertools import count, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.models.base import Tensors

BLOCK_DILATIONS = (1, 2, 2)
NORM_EPSILON = 1e-5
TDNN_STRIDE = 2
# Context is pooled over the clip, and over segments of this many of the TDNN's frames.
SEGMENT_FRAMES = 100


class Affine(NamedTuple):
    """A convolution's weight (outputs, inputs, *kernel), or a batch norm's (channels,), and the bias."""

    weight: Tensor
    bias: Tensor


class Residual(NamedTuple):
    """Two 3 x 3 convolutions. With a `shortcut`, the block halves the frequency axis."""

    first: Affine
    second: Affine
    shortcut: Affine | None


class DenseLayer(NamedTuple):
    """Adds the channels of `local`, masked by what `squeeze` and `excite` make of the context."""

    norm: Affine
    bottleneck: Affine
    local: Tensor
    squeeze: Affine
    excite: Affine


class DenseBlock(NamedTuple):
    layers: list[DenseLayer]
    dilation: int
    norm: Affine
    transit: Affine


class Layers(NamedTuple):
    """In the order that they run. The first three are the 2-D front."""

    stem: Affine
    residuals: list[Residual]
    reduction: Affine
    tdnn: Affine
    blocks: list[DenseBlock]
    embedding: Affine


def fold(published: Tensors) -> Layers:
    folder = _Folder(published)
    return Layers(
        stem=folder.convolution("head.conv1", "head.bn1"),
        residuals=[folder.residual(f"head.layer{stage}.{block}") for stage in (1, 2) for block in (0, 1)],
        reduction=folder.convolution("head.conv2", "head.bn2"),
        tdnn=folder.convolution("xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm"),
        blocks=[folder.dense_block(number, dilation) for number, dilation in enumerate(BLOCK_DILATIONS, 1)],
        embedding=folder.convolution("xvector.dense.linear", "xvector.dense.nonlinear.batchnorm"),
    )


class _Folder:
    def __init__(self, published: Tensors) -> None:
        self.published = published

    def norm(self, name: str) -> Affine:
        deviation = torch.sqrt(self.published[f"{name}.running_var"] + NORM_EPSILON)
        gain = self.published.get(f"{name}.weight", 1) / deviation
        return Affine(gain, self.published.get(f"{name}.bias", 0) - gain * self.published[f"{name}.running_mean"])

    def convolution(self, name: str, norm: str | None = None) -> Affine:
        weight = self.published[f"{name}.weight"]
        if norm is None:
            return Affine(weight, self.published.get(f"{name}.bias", weight.new_zeros(len(weight))))
        gain, bias = self.norm(norm)
        return Affine(weight * gain.view(-1, *[1] * (weight.ndim - 1)), bias)

    def residual(self, name: str) -> Residual:
        halves = f"{name}.shortcut.0.weight" in self.published
        return Residual(
            first=self.convolution(f"{name}.conv1", f"{name}.bn1"),
            second=self.convolution(f"{name}.conv2", f"{name}.bn2"),
            shortcut=self.convolution(f"{name}.shortcut.0", f"{name}.shortcut.1") if halves else None,
        )

    def dense_layer(self, name: str) -> DenseLayer:
        return DenseLayer(
            norm=self.norm(f"{name}.nonlinear1.batchnorm"),
            bottleneck=self.convolution(f"{name}.linear1", f"{name}.nonlinear2.batchnorm"),
            local=self.published[f"{name}.cam_layer.linear_local.weight"],
            squeeze=self.convolution(f"{name}.cam_layer.linear1"),
            excite=self.convolution(f"{name}.cam_layer.linear2"),
        )

    def dense_block(self, number: int, dilation: int) -> DenseBlock:
        names = (f"xvector.block{number}.tdnnd{layer}" for layer in count(1))
        present = takewhile(lambda name: f"{name}.linear1.weight" in self.published, names)
        following_norm = "xvector.out_nonlinear.batchnorm" if number == len(BLOCK_DILATIONS) else None
        return DenseBlock(
            layers=[self.dense_layer(name) for name in present],
            dilation=dilation,
            norm=self.norm(f"xvector.transit{number}.nonlinear.batchnorm"),
            transit=self.convolution(f"xvector.transit{number}.linear", following_norm),
        )
