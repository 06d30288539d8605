"""One seeded call of each primitive, for checking a back end against the reference, and for timing both.

An example's keyword arguments are its variant: the sizes that a back end may compile separate code for.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, offsets_of
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import Cells, Kernels

Call = Callable[[Kernels], Sequence[Tensor]]
Variant = tuple[int, ...]

# The largest error, as a share of a result's largest value. Rounding stays ten times under it.
TOLERANCE = 1e-4
# Whole tiles, a part of one, and less than one.
CHECK_LENGTHS = (150, 3, 70)
CHECK_SPEAKERS = 5

EXAMPLES: dict[str, Callable[..., Call]] = {}


class Inputs:
    """The same random numbers on any device."""

    def __init__(
        self, device: torch.device, lengths: Sequence[int] = CHECK_LENGTHS, speakers: int = CHECK_SPEAKERS
    ) -> None:
        self.device = device
        self.sequences = len(lengths)
        self.rows = sum(lengths)
        self.speakers = speakers
        self._offsets = offsets_of(lengths)
        self._generator = torch.Generator().manual_seed(0)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self.device)

    def frames(self, *shape: int) -> Ragged:
        return Ragged(self.normal(self.rows, *shape), self._offsets)


def error_of(kernels: Kernels, device: torch.device, primitive: str, variant: Variant = ()) -> float:
    """How far `kernels` are from the reference on the CPU, in the unit of TOLERANCE."""
    example = EXAMPLES[primitive]
    expected = example(Inputs(torch.device("cpu")), *variant)(Kernels())
    found = example(Inputs(device), *variant)(kernels)
    return max(_relative_error(ours.cpu(), theirs) for ours, theirs in zip(found, expected, strict=True))


def _relative_error(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape or not found.isfinite().all():
        return math.inf
    largest = float(expected.abs().max()) or 1.0
    return float((found - expected).abs().max()) / largest


def _example(make: Callable[..., Call]) -> Callable[..., Call]:
    EXAMPLES[make.__name__] = make
    return make


@_example
def distances(inputs: Inputs, size: int = 64, width: int = 54, cityblock: bool = False) -> Call:
    frames = inputs.frames(width)
    codebooks = inputs.normal(inputs.speakers, size, width)
    frames.rows[0] = codebooks[0, 0]  # This one must be redone by subtraction.
    origin = Origin.of(codebooks)
    return lambda kernels: [
        kernels.distances(frames.rows, offsets, codebooks, origin, cityblock) for offsets in (frames.offsets, None)
    ]


@_example
def search(inputs: Inputs, size: int = 64, width: int = 54) -> Call:
    top = 2
    frames = inputs.frames(width)
    voices = inputs.normal(inputs.speakers, 1, width)
    codebooks = inputs.normal(inputs.speakers, size, width) + voices
    frames.rows.add_(voices[frames.owners % inputs.speakers, 0])
    origin = Origin.of(codebooks)
    return lambda kernels: kernels.search(frames, codebooks, origin, top).topk(top, largest=False)


@_example
def log_sum_exp(inputs: Inputs, size: int = 32, width: int = 24) -> Call:
    frames = inputs.frames(width)
    weights = inputs.normal(inputs.speakers, size, width)
    biases = inputs.normal(inputs.speakers, size)
    return lambda kernels: [
        kernels.log_sum_exp(frames.rows, offsets, weights, biases) for offsets in (frames.offsets, None)
    ]


@_example
def own_log_sum_exp(inputs: Inputs, states: int = 4, size: int = 7, width: int = 24) -> Call:
    frames = inputs.frames(width)
    weights = inputs.normal(inputs.sequences, states, size, width)
    biases = inputs.normal(inputs.sequences, states, size)
    return lambda kernels: [kernels.own_log_sum_exp(frames, weights, biases)]


@_example
def posterior_sums(inputs: Inputs, size: int = 30, width: int = 20) -> Call:
    frames = inputs.frames(width)
    weights = inputs.normal(inputs.sequences, size, 2 * width) / math.sqrt(width)
    biases = inputs.normal(inputs.sequences, size)
    return lambda kernels: kernels.posterior_sums(frames, weights, biases)


@_example
def posterior_moments(inputs: Inputs, size: int = 30, width: int = 36) -> Call:
    frames = inputs.frames(width)
    weights = inputs.normal(1, size, width // 2 * 2)
    biases = inputs.normal(1, size)
    return lambda kernels: [kernels.posterior_moments(frames, weights, biases, width)]


@_example
def viterbi(inputs: Inputs, states: int = 4) -> Call:
    emissions = inputs.frames(states)
    log_start = inputs.normal(inputs.sequences, states).log_softmax(1)
    log_transitions = inputs.normal(inputs.sequences, states, states).log_softmax(2)
    return lambda kernels: kernels.viterbi(emissions, log_start, log_transitions)


@_example
def forward(inputs: Inputs, states: int = 4) -> Call:
    emissions = inputs.frames(states, inputs.speakers)
    start = inputs.normal(inputs.speakers, states).softmax(1)
    transitions = inputs.normal(inputs.speakers, states, states).softmax(2)
    return lambda kernels: [kernels.forward(emissions, start, transitions)]


@_example
def moments(inputs: Inputs, width: int = 54) -> Call:
    frames = inputs.frames(width)
    return lambda kernels: kernels.moments(frames)


@_example
def rescale(inputs: Inputs, width: int = 54) -> Call:
    frames = inputs.frames(width)
    means = inputs.normal(inputs.sequences, width)
    scales = inputs.normal(inputs.sequences)
    return lambda kernels: [kernels.rescale(frames, means, scales)]


@_example
def lloyd_steps(inputs: Inputs, width: int = 12, size: int = 70) -> Call:
    most_steps = 3
    frames = inputs.frames(width)
    start = inputs.normal(inputs.sequences, size, width)

    def call(kernels: Kernels) -> Sequence[Tensor]:
        codebooks = start.clone()
        cells = Cells.allocate(frames, size, most_steps)
        active = torch.ones(len(frames), dtype=torch.bool, device=start.device)
        for _ in range(most_steps):
            kernels.lloyd_steps(frames, codebooks, active, cells, 0.0)
            active &= cells.steps < most_steps
        return codebooks, cells.counts, cells.totals[1]

    return call


@_example
def kmeans_plus_plus(inputs: Inputs, size: int = 16, width: int = 12) -> Call:
    frames = inputs.frames(width)
    draws = inputs.normal(size).cpu().double().sigmoid()
    long_enough = (frames.lengths > size).to(inputs.device)  # Once a sequence is used up, any pick will do.
    return lambda kernels: [kernels.kmeans_plus_plus(frames, draws)[long_enough]]


@_example
def map_frames(inputs: Inputs, length: int = 240) -> Call:
    hop = length // 3 + 1
    window = inputs.normal(length)
    samples = inputs.normal(inputs.rows * hop + length)
    starts = torch.arange(inputs.rows, device=inputs.device) * hop
    return lambda kernels: [kernels.map_frames(torch.neg, samples, starts, window, length)]


@_example
def log_powers(inputs: Inputs, length: int = 240, filters: int = 19, width: int = 12) -> Call:
    """A `width` of 0 means no basis."""
    floor = 1e-10
    frames = inputs.normal(inputs.rows, length)
    filterbank = inputs.normal(filters, length // 2 + 1).abs()
    basis = inputs.normal(filters, width) if width else None
    return lambda kernels: [kernels.log_powers(frames, filterbank, floor, basis)]


@_example
def lpc(inputs: Inputs, length: int = 240, order: int = 12) -> Call:
    frames = inputs.normal(inputs.rows, length)
    return lambda kernels: [kernels.lpc(frames, order)]
