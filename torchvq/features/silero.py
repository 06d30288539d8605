"""The Silero VAD network (Silero Team, MIT licence), on the weights that its package installs.

A convolutional front sees one 32 ms chunk, and an LSTM carries the past. So the front takes every chunk at once.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from torchvq.core.errors import TorchVQError

SAMPLE_RATE = 16_000
CHUNK = 512  # Samples for each probability.
CONTEXT = 64  # Samples of the chunk before, which a chunk is seen with.
FFT_SIZE = 256
HIDDEN = 128
CONVOLUTION_STRIDES = (1, 2, 2, 1)

State = tuple[Tensor, Tensor]


class Silero:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._window = weights["stft_conv.weight"][0, 0]  # The first Fourier basis function is the window itself.
        self._convolutions = [
            (weights[f"conv{layer}.weight"].permute(2, 1, 0).contiguous(), weights[f"conv{layer}.bias"], stride)
            for layer, stride in enumerate(CONVOLUTION_STRIDES, 1)
        ]
        self._lstm = [weights[f"lstm_cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
        self._output = (weights["final_conv.weight"][..., 0], weights["final_conv.bias"])

    def encode(self, chunks: Tensor) -> Tensor:
        """Chunks, each after its context, (N, CONTEXT + CHUNK) -> (N, HIDDEN)."""
        padded = functional.pad(chunks, (0, CONTEXT), "reflect")
        frames = padded.unfold(1, FFT_SIZE, FFT_SIZE // 2).transpose(0, 1)
        spectra = torch.fft.rfft(frames * self._window)
        steps = list(spectra.real.square().addcmul_(spectra.imag, spectra.imag).sqrt_())
        for taps, bias, stride in self._convolutions:
            steps = [_convolve_at(centre, steps, taps, bias).relu_() for centre in range(0, len(steps), stride)]
        return steps[0]

    def decode(self, encoded: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """(T, B, HIDDEN) -> (T, B) probabilities of speech, and the state to go on from."""
        blank = encoded.new_zeros(1, encoded.shape[1], HIDDEN)
        outputs, hidden, cell = torch.lstm(
            encoded, state or (blank, blank), self._lstm, has_biases=True, num_layers=1, dropout=0.0, train=False,
            bidirectional=False, batch_first=False,
        )  # fmt: skip
        return functional.linear(outputs.relu(), *self._output).sigmoid()[..., 0], (hidden, cell)


def _convolve_at(centre: int, steps: list[Tensor], taps: Tensor, bias: Tensor) -> Tensor:
    """One step of a zero-padded convolution with three taps. With so few steps, leaving out the padding pays."""
    total = torch.addmm(bias, steps[centre], taps[1])
    if centre > 0:
        total.addmm_(steps[centre - 1], taps[0])
    if centre + 1 < len(steps):
        total.addmm_(steps[centre + 1], taps[2])
    return total


def packaged_file(name: str) -> Path:
    """Found without importing `silero_vad`, which would set torch to one thread."""
    package = find_spec("silero_vad")
    if package is None or package.origin is None:
        raise TorchVQError("the speech detector is not installed: run `pip install silero-vad`")
    return Path(package.origin).with_name("data") / name


@cache
def installed_silero() -> Silero:
    return Silero(load_file(packaged_file("silero_vad_16k.safetensors")))
