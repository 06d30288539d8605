"""Fitting models to the kept speech, in one view of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor

from torchvq.core import tensor_file
from torchvq.core.ragged import Speech, offsets_of, spans
from torchvq.features.views import WIDE, View, views_of
from torchvq.gallery.kept import KeptSpeech
from torchvq.kernels import Compute
from torchvq.kernels.reference import workspace
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.systems.recipe import RECIPES, Recipe

# Told of each trained batch: its number of speakers, and their (S,) losses at every step.
Observer = Callable[[int, list[Tensor]], object]
# Shared parts are fitted on at most this many speakers, and this many frames in all.
SHARED_SPEAKERS, SHARED_FRAMES = 1000, 500_000
FAIR_FRAMES = 500
# A speaker counts as having a band with this many seconds in it, or half of all they have.
BAND_SECONDS = 3
BACKGROUND = Path(__file__).parents[1] / "systems/ubm.safetensors"


@cache
def _background(view: str) -> Tensors:
    return tensor_file.section(tensor_file.read(BACKGROUND)[0], f"{view}/")


def spread_over(speakers: Tensor, most: int) -> Tensor:
    return speakers if len(speakers) <= most else speakers[torch.arange(most) * len(speakers) // most]


def find_bands(recipe: Recipe, kept: KeptSpeech) -> tuple[Tensor, Tensor]:
    """Each recording's band (R,), and each speaker's widest (S,)."""
    recordings, views = kept.speech.recordings, views_of(recipe.feature)
    parts = (recordings.select(span) for span in spans(recordings.offsets, 1 << 18))
    bands = torch.cat([views.bands(part) for part in parts])
    within = (bands[:, None] <= torch.arange(3)) * recordings.lengths[:, None].float()
    frames = kept.speech.by_group(within).reduce("sum")
    enough = (frames[:, -1:] / 2).clamp(max=BAND_SECONDS * recipe.feature.frames_per_second)
    return bands, WIDE + (frames < enough).sum(1)


@dataclass(frozen=True, eq=False)
class Fitter:
    recipe: Recipe
    kept: KeptSpeech
    view: View
    recording_bands: Tensor
    speaker_bands: Tensor
    compute: Compute
    thorough: bool = True  # Whether most of the speech will be asked for.

    @property
    def members(self) -> Tensor:
        """The speakers who have this view's band. The models of the others are never used."""
        return (self.speaker_bands <= self.view.band).nonzero()[:, 0]

    def speech(self, speakers: Tensor, most: int | None = None) -> Speech:
        """These speakers in this view, from recordings that have its band. `most` bounds each one's kept frames."""
        if self._everyone is None:
            return self._convert(speakers, most)
        speech = self._everyone.select(speakers)
        return speech.shortened(most // self.view.step) if most else speech

    @cached_property
    def _everyone(self) -> Speech | None:
        """A gallery that is small enough is converted once."""
        small = len(self.kept.speech.recordings.rows) <= SHARED_FRAMES
        return self._convert(torch.arange(len(self.kept.names))) if small and self.thorough else None

    def _convert(self, speakers: Tensor, most: int | None = None) -> Speech:
        speech, own = (
            self.kept.speech.select(speakers),
            self.kept.speech.by_group(self.recording_bands).select(speakers),
        )
        bands = self.speaker_bands[speakers].clamp(min=self.view.band)[own.owners]
        speech = speech.filter((own.rows <= bands) & (speech.recordings.lengths > 0))
        speech = speech.shortened(most) if most else speech
        speech = speech.with_rows(speech.recordings.rows.to(self.compute.device).float())
        return views_of(self.recipe.feature).of_enrollment(self.view, speech)

    def shared(self, speech: Speech) -> Tensors:
        # Whoever dominated the shared parts would be scored as less special than the rest.
        speech = speech.shortened(max(FAIR_FRAMES, 2 * int(speech.joined.lengths.median())))
        trainer, device, best = self.recipe.model, self.compute.device, RECIPES["best"]
        if self.recipe.feature == best.feature and trainer.name == best.model.name:
            prior = {name: tensor.to(device) for name, tensor in _background(self.view.name).items()}
            return trainer.adapt_shared(prior, speech, self.compute.kernels)
        return trainer.fit_shared(speech, self.compute.kernels)

    def fit_alone(self, speech: Speech) -> SpeakerModels:
        """A small gallery of its own."""
        return self.recipe.model.fit(speech, self.shared(speech), self.compute.kernels, [])

    def fit(self, speakers: Tensor, shared: Tensors | None = None, observe: Observer | None = None) -> SpeakerModels:
        """Each process takes a share of the speakers, as many at once as fit its device."""
        device, team, cpu = self.compute.device, self.compute.team, torch.device("cpu")
        if shared is None:
            sample = spread_over(self.members, SHARED_SPEAKERS)

            def fit_shared() -> Tensors:
                return {
                    key: part.cpu()
                    for key, part in self.shared(self.speech(sample, SHARED_FRAMES // len(sample))).items()
                }

            shared = {key: part.to(device) for key, part in team.from_leader(fit_shared).items()}
        mine, frames, parts = speakers[team.share(len(speakers))], self.kept.speech.joined, []
        rows = max(1 << 22, workspace(device)) // frames.rows.shape[1]
        for span in spans(offsets_of(frames.lengths[mine] + self.recipe.model.size), rows):
            losses: list[Tensor] = []
            parts.append(self.recipe.model.fit(self.speech(mine[span]), shared, self.compute.kernels, losses))
            if observe:
                observe(len(parts[-1]), losses)
        if team.size > 1:
            parts = [part.to(device) for own in team.gather([part.to(cpu) for part in parts]) for part in own]
        return parts[0].concatenate(parts[1:])
