"""Views of a recording's frames, so that two recordings are compared on what both of them have.

The papers' features have one view, the frames themselves. Wideband spectra have one for each band, and one
in which enrolled speech is drowned in noise. Each gives cepstra and their deltas.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.features.frontend import WIDEBAND, FeatureSettings
from torchvq.features.mfcc import cepstral_basis
from torchvq.features.wideband import Spectra
from torchvq.ragged import Ragged, Speech

WIDE, NARROW, TELEPHONE = range(3)
# A recording whose quietest moments are within this many decibels of its mean may be compared as noisy.
NOISY_DECIBELS = 27
# Noise is added to enrolled speech anew after this many frames, at a level and colour between these.
NOISE_RUN, NOISE_DECIBELS, NOISE_SLOPES = 40, (8, 26), (0, -1.8)


class View(NamedTuple):
    name: str
    band: int  # A recording needs this band, or a wider one, to be seen so.
    hertz: tuple[float, float] = (0, torch.inf)
    share: float = 1  # Of the feature width, as a narrow band has less detail.
    step: int = 1  # Neighbouring frames are much alike, so the rarer views save time on every other one.
    noisy: bool = False


class Views:
    """The first view of each band stands at that band's index in `all`."""

    all: tuple[View, ...] = (View("whole", WIDE),)

    def bands(self, recordings: Ragged) -> Tensor:
        """The band of each recording: (R,), on the CPU."""
        return torch.full((len(recordings),), WIDE)

    def noisy(self, recordings: Ragged) -> Tensor:
        return torch.zeros(len(recordings), dtype=torch.bool)

    def of_trials(self, view: View, speech: Speech) -> Speech:
        return speech

    def of_enrollment(self, view: View, speech: Speech) -> Speech:
        return speech


class SpectralViews(Views):
    all = (
        View("wide", WIDE, (0, 7600)),
        View("narrow", NARROW, (0, 3600), 0.8, 2),
        View("telephone", TELEPHONE, (340, 3200), 0.6, 2),
        View("noisy", WIDE, (0, 7600), 0.8, 2, noisy=True),
    )

    def __init__(self, settings: FeatureSettings) -> None:
        self.width = settings.width
        self.spectra = Spectra(settings.sample_rate, settings.filters, settings.frame_ms, settings.hop_ms)
        centres = self.spectra.centres[:, None]
        low, high = torch.tensor([[0, 130], [300, 900], [2500, 3300], [3650, 3900], [6000, 7000]]).T
        inside = ((centres >= low) & (centres < high)).float()
        self.probes = inside / inside.sum(0).clamp(min=1)
        self.power = self.spectra.bins / self.spectra.emphasis  # Of a frame, from its filters' powers.

    def bands(self, recordings: Ragged) -> Tensor:
        sample = recordings.every(4)
        powers = sample.with_rows(sample.rows.exp() @ self.probes.to(sample.rows)).reduce("sum").cpu()
        bass, low, middle, edge, treble = (10 * powers.log10()).T
        return torch.where(treble - middle > -33, WIDE, torch.where((bass - low < -32) | (edge - middle < -30), 2, 1))

    def noisy(self, recordings: Ragged) -> Tensor:
        powers = (recordings.rows.exp() @ self.power.to(recordings.rows)).cpu().numpy()
        ratios = [own.mean() / np.sort(own)[len(own) // 20] for own in np.split(powers, recordings.offsets[1:-1].tolist())]
        return torch.tensor(ratios) < 10 ** (NOISY_DECIBELS / 10)

    def of_trials(self, view: View, speech: Speech) -> Speech:
        return self._cepstra(view, speech)

    def of_enrollment(self, view: View, speech: Speech) -> Speech:
        return self._cepstra(view, speech.with_rows(self._with_noise(speech)) if view.noisy else speech)

    def _cepstra(self, view: View, speech: Speech) -> Speech:
        frames, device = speech.recordings, speech.recordings.rows.device
        cepstra = frames.rows @ self._basis(view).to(device)
        here = frames.with_rows(torch.arange(len(cepstra), device=device)).every(view.step)
        first, last = frames.device_offsets[here.owners], frames.device_offsets[here.owners + 1] - 1
        moving = cepstra[:, : round(0.8 * (cepstra.shape[1] - 1))].contiguous()
        deltas = torch.zeros_like(moving[: len(first)])
        for lag in (-2, -1, 1, 2):
            deltas.add_(moving.index_select(0, (here.rows + lag).clamp_(first, last)), alpha=lag / 10)
        # Coefficient 0 is the loudness. Only its changes are kept.
        return Speech(here.with_rows(torch.cat([cepstra.index_select(0, here.rows)[:, 1:], deltas], 1)), speech.groups)

    def _basis(self, view: View) -> Tensor:
        centres = self.spectra.centres
        inside = (centres >= view.hertz[0]) & (centres <= view.hertz[1])
        inside |= inside.sum() < 2
        count = int(inside.sum())
        basis = cepstral_basis(min(count - 1, max(1, round(view.share * self.width))), count)
        return basis.new_zeros(len(centres), basis.shape[1]).index_put_((inside,), basis)

    def _with_noise(self, speech: Speech) -> Tensor:
        """The noise depends only on a frame's place in its speaker's speech, so it repeats."""
        frames, powers = speech.recordings, speech.recordings.rows.exp()
        levels = frames.with_rows(powers @ self.power.to(powers)).reduce("mean")[frames.owners, None]
        noise = self._noise().to(powers)
        return powers.addcmul_(noise.index_select(0, speech.joined.positions % len(noise)), levels).log_()

    def _noise(self, runs: int = 64) -> Tensor:
        generator, spectra = np.random.default_rng(0), self.spectra
        # Steps of irrational size, so that any few runs in a row cover the levels and colours evenly.
        spread = torch.arange(runs)[:, None, None] * torch.tensor([0.7548777, 0.5698403]) % 1
        decibels, slopes = (low + (high - low) * spread[..., i, None] for i, (low, high) in enumerate((NOISE_DECIBELS, NOISE_SLOPES)))
        colours = spectra.centres.clamp(min=150) ** slopes
        means = colours / (colours * spectra.bins).sum(2, keepdim=True) * 10 ** (-decibels / 10) * spectra.emphasis
        freedom = (0.7 * spectra.bins + 0.6).numpy()  # A filter averages this many independent bins.
        flutter = generator.gamma(freedom, 1 / freedom, (runs, NOISE_RUN, len(freedom)))
        return (means * torch.from_numpy(flutter).float()).flatten(0, 1)


@cache
def views_of(settings: FeatureSettings) -> Views:
    return SpectralViews(settings) if settings.name == WIDEBAND else Views()
