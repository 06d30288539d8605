"""The conditions in which two recordings can be compared, and each one's cepstra of log mel spectra."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech
from torchvq.features.mfcc import cepstral_basis
from torchvq.features.wideband import Spectra, WidebandSettings
from torchvq.kernels import Kernels
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import workspace
from torchvq.models.vq.lloyd import Lloyd

WIDE, NARROW, TELEPHONE, NOISY = range(4)
DECIBELS = 4.3429  # In one unit of the natural log of a power.
# The share of the cepstra, the broad ones, that also get deltas.
DELTA_SHARE = 0.8
# Noise is added to enrolled speech anew after this many frames, at a level and colour between these.
NOISE_RUN = 40
NOISE_DECIBELS = (10, 34)
NOISE_SLOPES = (0, -1.8)


class Condition(NamedTuple):
    name: str
    band: int  # A recording needs this band, or a wider one.
    hertz: tuple[float, float]
    share: float = 1  # Of the feature width, as a narrow band has less detail.
    step: int = 1  # Neighbouring frames are much alike, so the rarer conditions save time on every other one.
    noisy: bool = False


# The first condition of each band stands at that band's index.
CONDITIONS = (
    Condition("wide", WIDE, (0, 7600)),
    Condition("narrow", NARROW, (0, 3600), 0.8, 2),
    Condition("telephone", TELEPHONE, (340, 3200), 0.6, 2),
    Condition("noisy", WIDE, (0, 7600), 0.8, 2, noisy=True),
)


class Conditions:
    def __init__(self, settings: WidebandSettings) -> None:
        self.width = settings.width
        self.spectra = Spectra(settings)
        centres = self.spectra.centres[:, None]
        low, high = torch.tensor([[60, 180], [350, 620], [2500, 3300], [3650, 3900], [6000, 7000]]).T
        inside = ((centres >= low) & (centres < high)).float()
        self.regions = inside / inside.sum(0).clamp(min=1)
        self.power = self.spectra.bins / self.spectra.emphasis  # Of a frame, from its filters' powers.
        self.outline = cepstral_basis(min(20, settings.filters - 1), settings.filters)[:, 1:].contiguous()
        self.bases = {condition: self._basis(condition) for condition in CONDITIONS}

    def bands(self, recordings: Ragged) -> Tensor:
        """(R,), on the CPU. From the spectrum, as upsampling hides the rate. The limits sit between real cases."""
        sample = recordings.every(4)
        rows = sample.rows.float()
        regions = self.regions.to(rows.device)
        both = torch.cat([rows.exp() @ regions, rows @ regions], 1)
        powers, logs = sample.with_rows(both).reduce("mean").cpu().chunk(2, 1)
        _, _, middle, edge, treble = DECIBELS * powers.log().T
        bass, low, _, _, usual_treble = DECIBELS * logs.T
        # Weak treble that does not rise and fall with the speech is rounding noise.
        wide = treble - middle > torch.where(treble - usual_treble < 1.5, -12, -36)
        return torch.where(wide, WIDE, torch.where((bass - low) + (edge - middle) < -48, TELEPHONE, NARROW))

    def fit_noise_detector(self, speech: Speech, device: torch.device, kernels: Kernels) -> Tensor:
        """Two codebooks of spectral outlines: of the enrolled speech as it is, and with noise added."""
        sample = Speech(speech.recordings.every(-(-len(speech.recordings.rows) // 20_000)), speech.groups)
        sample = sample.with_rows(sample.joined.rows.to(device).float())
        outlines = torch.stack([sample.joined.rows, self._with_noise(sample)]) @ self.outline.to(device)
        return [*Lloyd(Ragged.pack(outlines), kernels, 4, 0).lbg(256)][-1]

    def choose(self, probes: Speech, detector: Tensor, kernels: Kernels) -> Tensor:
        """The index of each probe's condition: (U,), on the CPU."""
        bands = probes.by_group(self.bands(probes.recordings).float()).reduce("max").long()
        frames = probes.joined.every(2)
        outlines = frames.rows @ self.outline.to(frames.rows)
        clean, noisy = kernels.distances(outlines, frames.offsets, detector, Origin.of(detector)).cpu().T
        # The noisy condition is less accurate on clean speech, so it must fit clearly better.
        return torch.where((bands == WIDE) & (clean > 1.05 * noisy), NOISY, bands)

    def of_enrollment(self, condition: Condition, speech: Speech) -> Speech:
        return self.cepstra(condition, speech.with_rows(self._with_noise(speech)) if condition.noisy else speech)

    def cepstra(self, condition: Condition, speech: Speech) -> Speech:
        """Broad cepstra, then their deltas, then fine cepstra: a voiceprint takes its columns from broad to fine."""
        frames = speech.recordings
        basis = self.bases[condition].to(frames.rows.device)
        width = basis.shape[1] - 1
        moving = round(DELTA_SHARE * width)
        here = frames.with_rows(torch.arange(len(frames.rows), device=basis.device)).every(condition.step)
        first = frames.device_offsets[here.owners]
        last = frames.device_offsets[here.owners + 1] - 1
        out = basis.new_empty(len(first), width + moving)
        step = workspace(basis.device) // 128
        for start in range(0, len(out), step):
            span = slice(start, start + step)
            low = max(0, int(here.rows[start]) - 2)
            cepstra = frames.rows[low : int(here.rows[span][-1]) + 3] @ basis
            early, before, now, after, late = (
                cepstra.index_select(0, (here.rows[span] + lag).clamp_(first[span], last[span]) - low)
                for lag in range(-2, 3)
            )
            # Coefficient 0 is the loudness. Only its changes are kept.
            out[span, :moving] = now[:, 1 : moving + 1]
            out[span, moving : 2 * moving] = after.sub_(before).add_(late.sub_(early), alpha=2).div_(10)[:, :moving]
            out[span, 2 * moving :] = now[:, moving + 1 :]
        return Speech(here.with_rows(out), speech.groups)

    def _basis(self, condition: Condition) -> Tensor:
        centres = self.spectra.centres
        inside = (centres >= condition.hertz[0]) & (centres <= condition.hertz[1])
        inside |= inside.sum() < 2
        count = int(inside.sum())
        basis = cepstral_basis(min(count - 1, max(1, round(condition.share * self.width))), count)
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
