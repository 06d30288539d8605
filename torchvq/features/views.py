"""Views of a recording's frames, so that two recordings are compared on what both of them have.

The papers' features have one view, the frames themselves. Wideband spectra have one for each band, and one
in which enrolled speech is drowned in noise. Each gives broad cepstra, then deltas, then fine cepstra.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech
from torchvq.features.frontend import WIDEBAND, FeatureSettings
from torchvq.features.mfcc import cepstral_basis
from torchvq.features.wideband import Spectra
from torchvq.kernels import Compute, Kernels
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import workspace
from torchvq.models.vq.lloyd import Lloyd

WIDE, NARROW, TELEPHONE, NOISY = range(4)
DECIBELS = 4.3429  # In one unit of the natural log of a power.
# Noise is added to enrolled speech anew after this many frames, at a level and colour between these.
NOISE_RUN, NOISE_DECIBELS, NOISE_SLOPES = 40, (10, 34), (0, -1.8)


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

    def fit_noise_detector(self, speech: Speech, compute: Compute) -> Tensor:
        """What `choose` needs to know of the enrolled speech."""
        return torch.zeros(0)

    def choose(self, trials: Speech, detector: Tensor, kernels: Kernels) -> Tensor:
        """The index of each trial's view: (U,), on the CPU."""
        return torch.full((len(trials),), WIDE)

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
        low, high = torch.tensor([[60, 180], [350, 620], [2500, 3300], [3650, 3900], [6000, 7000]]).T
        inside = ((centres >= low) & (centres < high)).float()
        self.probes = inside / inside.sum(0).clamp(min=1)
        self.power = self.spectra.bins / self.spectra.emphasis  # Of a frame, from its filters' powers.
        self.outline = cepstral_basis(min(20, settings.filters - 1), settings.filters)[:, 1:].contiguous()
        self.bases = {view: self._basis(view) for view in self.all}

    def bands(self, recordings: Ragged) -> Tensor:
        """From the spectrum, as upsampling hides the rate. The limits, in decibels, sit between real cases."""
        sample = recordings.every(4)
        rows, probes = sample.rows.float(), self.probes.to(sample.rows.device)
        both = torch.cat([rows.exp() @ probes, rows @ probes], 1)
        powers, logs = sample.with_rows(both).reduce("mean").cpu().chunk(2, 1)
        (_, _, middle, edge, treble), (bass, low, _, _, usual_treble) = DECIBELS * powers.log().T, DECIBELS * logs.T
        # Weak treble that does not rise and fall with the speech is rounding noise.
        wide = treble - middle > torch.where(treble - usual_treble < 1.5, -12, -36)
        return torch.where(wide, WIDE, torch.where((bass - low) + (edge - middle) < -48, TELEPHONE, NARROW))

    def fit_noise_detector(self, speech: Speech, compute: Compute) -> Tensor:
        """Two codebooks of spectral outlines: of the enrolled speech as it is, and with noise added."""
        sample = Speech(speech.recordings.every(-(-len(speech.recordings.rows) // 20_000)), speech.groups)
        sample = sample.with_rows(sample.joined.rows.to(compute.device).float())
        outlines = torch.stack([sample.joined.rows, self._with_noise(sample)]) @ self.outline.to(compute.device)
        return [*Lloyd(Ragged.pack(outlines), compute.kernels, 4, 0).lbg(256)][-1]

    def choose(self, trials: Speech, detector: Tensor, kernels: Kernels) -> Tensor:
        bands = trials.by_group(self.bands(trials.recordings).float()).reduce("max").long()
        frames = trials.joined.every(2)
        outlines = frames.rows @ self.outline.to(frames.rows)
        clean, noisy = kernels.distances(outlines, frames.offsets, detector, Origin.of(detector)).cpu().T
        # The noisy view is less accurate on clean speech, so it must fit clearly better.
        return torch.where((bands == WIDE) & (clean > 1.05 * noisy), NOISY, bands)

    def of_trials(self, view: View, speech: Speech) -> Speech:
        return self._cepstra(view, speech)

    def of_enrollment(self, view: View, speech: Speech) -> Speech:
        return self._cepstra(view, speech.with_rows(self._with_noise(speech)) if view.noisy else speech)

    def _cepstra(self, view: View, speech: Speech) -> Speech:
        frames, basis = speech.recordings, self.bases[view].to(speech.recordings.rows.device)
        width, moving = basis.shape[1] - 1, round(0.8 * (basis.shape[1] - 1))
        here = frames.with_rows(torch.arange(len(frames.rows), device=basis.device)).every(view.step)
        first, last = frames.device_offsets[here.owners], frames.device_offsets[here.owners + 1] - 1
        out, step = basis.new_empty(len(first), width + moving), workspace(basis.device) // 128
        for start in range(0, len(out), step):
            span = slice(start, start + step)
            low = max(0, int(here.rows[start]) - 2)
            cepstra = frames.rows[low : int(here.rows[span][-1]) + 3] @ basis
            early, before, now, after, late = (
                cepstra.index_select(0, (here.rows[span] + lag).clamp_(first[span], last[span]) - low)
                for lag in range(-2, 3)
            )
            # Coefficient 0 is the loudness. Only its changes are kept.
            out[span, :moving], out[span, 2 * moving :] = now[:, 1 : moving + 1], now[:, moving + 1 :]
            out[span, moving : 2 * moving] = after.sub_(before).add_(late.sub_(early), alpha=2).div_(10)[:, :moving]
        return Speech(here.with_rows(out), speech.groups)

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
        noise, places = self._noise.to(powers), speech.joined.positions % len(self._noise)
        for part, place, level in zip(
            *(values.split(workspace(noise.device) // 64) for values in (powers, places, levels))
        ):
            part.addcmul_(noise.index_select(0, place), level).log_()
        return powers

    @cached_property
    def _noise(self) -> Tensor:
        generator, spectra, runs = np.random.default_rng(0), self.spectra, 64
        # Steps of irrational size, so that any few runs in a row cover the levels and colours evenly.
        spread = torch.arange(runs)[:, None, None] * torch.tensor([0.7548777, 0.5698403]) % 1
        decibels, slopes = (
            low + (high - low) * spread[..., i, None] for i, (low, high) in enumerate((NOISE_DECIBELS, NOISE_SLOPES))
        )
        colours = spectra.centres.clamp(min=150) ** slopes
        means = colours / (colours * spectra.bins).sum(2, keepdim=True) * 10 ** (-decibels / 10) * spectra.emphasis
        freedom = (0.7 * spectra.bins + 0.6).numpy()  # A filter averages this many independent bins.
        flutter = generator.gamma(freedom, 1 / freedom, (runs, NOISE_RUN, len(freedom)))
        return (means * torch.from_numpy(flutter).float()).flatten(0, 1)


@cache
def views_of(settings: FeatureSettings) -> Views:
    return SpectralViews(settings) if settings.name == WIDEBAND else Views()
