"""CAM++'s layers, from the tensors that 3D-Speaker publishes, with each batch norm folded into a neighbour."""

import math
from itertools import count, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.models.base import Tensors

FILTERS = 80
BLOCK_DILATIONS = (1, 2, 2)
NORM_EPSILON = 1e-5
TDNN_STRIDE = 2
# Context is pooled over the clip, and over segments of this many of the TDNN's frames.
SEGMENT_FRAMES = 100


class Normal(NamedTuple):
    """How each channel was spread in training, as far as the batch norms tell."""

    means: Tensor
    deviations: Tensor

    def plus(self, other: "Normal") -> "Normal":
        return Normal(self.means + other.means, torch.hypot(self.deviations, other.deviations))

    def rectified_means(self) -> Tensor:
        deviations = self.deviations.abs() + NORM_EPSILON
        standard = self.means / deviations
        density = torch.exp(-standard.square() / 2) / math.sqrt(2 * math.pi)
        return self.means * torch.special.ndtr(standard) + deviations * density


class Affine(NamedTuple):
    """A convolution's weight (outputs, inputs, *kernel), or a batch norm's (channels,), and the bias."""

    weight: Tensor
    bias: Tensor
    source: Normal | None = None  # What the input is the ReLU of, where that is known.


class Residual(NamedTuple):
    """Two 3 x 3 convolutions. With a `shortcut`, the block halves the frequency axis."""

    first: Affine
    second: Affine
    shortcut: Affine | None


class DenseLayer(NamedTuple):
    """Adds the channels of `local`, masked by what `squeeze` and `excite` make of the context."""

    norm: Affine
    bottleneck: Affine
    local: Affine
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


def fold(published: Tensors, dtype: torch.dtype = torch.float32) -> Layers:
    """The last layer stays in float32, whatever the `dtype`."""
    folder = _Folder(published, dtype)
    source = folder.output_of("head.bn1")
    residuals = []
    for name in ("head.layer1.0", "head.layer1.1", "head.layer2.0", "head.layer2.1"):
        residual, source = folder.residual(name, source)
        residuals.append(residual)
    return Layers(
        stem=folder.convolution("head.conv1", "head.bn1"),
        residuals=residuals,
        reduction=folder.convolution("head.conv2", "head.bn2", source),
        tdnn=folder.convolution(
            "xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm", folder.output_of("head.bn2")
        ),
        blocks=[folder.dense_block(number, dilation) for number, dilation in enumerate(BLOCK_DILATIONS, 1)],
        embedding=_Folder(published, torch.float32).convolution(
            "xvector.dense.linear", "xvector.dense.nonlinear.batchnorm"
        ),
    )


class _Folder:
    def __init__(self, published: Tensors, dtype: torch.dtype) -> None:
        self.published = published
        self.dtype = dtype

    def output_of(self, norm: str) -> Normal:
        return Normal(self.published[f"{norm}.bias"], self.published[f"{norm}.weight"])

    def gain_and_bias(self, norm: str) -> tuple[Tensor, Tensor]:
        gain = self.published.get(f"{norm}.weight", 1) * torch.rsqrt(
            self.published[f"{norm}.running_var"] + NORM_EPSILON
        )
        return gain, self.published.get(f"{norm}.bias", 0) - gain * self.published[f"{norm}.running_mean"]

    def norm(self, name: str) -> Affine:
        gain, bias = self.gain_and_bias(name)
        return Affine(gain.to(self.dtype), bias.to(self.dtype))

    def convolution(self, name: str, norm: str | None = None, source: Normal | None = None) -> Affine:
        """With the `norm` that follows it."""
        weight = self.published[f"{name}.weight"]
        bias = self.published.get(f"{name}.bias", weight.new_zeros(len(weight)))
        if norm:
            gain, bias = self.gain_and_bias(norm)
            weight = (weight.flatten(1) * gain[:, None]).view_as(weight)
        return Affine(weight.to(self.dtype), bias.to(self.dtype), source)

    def residual(self, name: str, source: Normal) -> tuple[Residual, Normal]:
        """The block, and what its output is the ReLU of."""
        first = self.convolution(f"{name}.conv1", f"{name}.bn1", source)
        second = self.convolution(f"{name}.conv2", f"{name}.bn2", self.output_of(f"{name}.bn1"))
        if f"{name}.shortcut.0.weight" in self.published:
            shortcut = self.convolution(f"{name}.shortcut.0", f"{name}.shortcut.1", source)
            skipped = self.output_of(f"{name}.shortcut.1")
        else:
            shortcut = None
            means = source.rectified_means()
            skipped = Normal(means, deviations=means)  # A ReLU's output is spread about as widely as its mean.
        return Residual(first, second, shortcut), skipped.plus(self.output_of(f"{name}.bn2"))

    def dense_layer(self, name: str) -> DenseLayer:
        before = f"{name}.nonlinear1.batchnorm"
        within = f"{name}.nonlinear2.batchnorm"
        return DenseLayer(
            norm=self.norm(before),
            bottleneck=self.convolution(f"{name}.linear1", within, self.output_of(before)),
            local=self.convolution(f"{name}.cam_layer.linear_local", source=self.output_of(within)),
            squeeze=self.convolution(f"{name}.cam_layer.linear1"),
            excite=self.convolution(f"{name}.cam_layer.linear2"),
        )

    def dense_block(self, number: int, dilation: int) -> DenseBlock:
        names = (f"xvector.block{number}.tdnnd{layer}" for layer in count(1))
        present = takewhile(lambda name: f"{name}.linear1.weight" in self.published, names)
        before = f"xvector.transit{number}.nonlinear.batchnorm"
        after = "xvector.out_nonlinear.batchnorm" if number == len(BLOCK_DILATIONS) else None
        return DenseBlock(
            layers=[self.dense_layer(name) for name in present],
            dilation=dilation,
            norm=self.norm(before),
            transit=self.convolution(f"xvector.transit{number}.linear", after, self.output_of(before)),
        )
