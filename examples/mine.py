"""A feature and an encoder from outside the package. From the repository's root:

python train.py feature._target_=examples.mine.Spectrum feature.width=30
python evaluate.py module=examples.mine

python train.py recipe=neural encoder._target_=examples.mine.MeanCepstrum encoder.coefficients=24
python evaluate.py module=examples.mine
"""

from dataclasses import dataclass

import torch

import torchvq
from torchvq.features.base import FeatureSettings, FrontEnd
from torchvq.systems.neural.settings import EncoderSettings


@dataclass(frozen=True)
class Spectrum(FeatureSettings):
    """Each field is a setting, as feature.KEY=VALUE."""

    name: str = "spectrum"
    width: int = 40
    floor: float = 1e-3

    def build(self, compute):
        return SpectrumFrontEnd(self, compute)


class SpectrumFrontEnd(FrontEnd):
    def of_frames(self, frames):
        """Windowed frames (N, samples) -> (N, width)."""
        magnitudes = torch.fft.rfft(frames).abs()[:, 1 : self.width + 1]
        return magnitudes.clamp(min=self.settings.floor).log()


@dataclass(frozen=True)
class MeanCepstrum(EncoderSettings):
    """It stands in for a network, whose weights `build` would load."""

    name: str = "mean_cepstrum"
    coefficients: int = 30

    def build(self, compute):
        mfcc = torchvq.MFCC(16_000, self.coefficients, n_mels=40).to(compute.device)

        def embed(waveforms):
            """Mono waveforms on the CPU, at 16 kHz and of any lengths -> (B, D) on the CPU."""
            return torch.stack([mfcc(waveform.to(compute.device)).mean(1) for waveform in waveforms]).cpu()

        return embed
