"""The classic score, for the few speakers whom the encoder cannot tell apart.

Its UBM is frozen, so a speaker's voiceprint follows from their own kept frames, and is made when it is first needed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.features.streams import FRAMES, Features
from torchvq.features.wideband import Spectra
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.systems import ubm
from torchvq.systems.cepstra import Cepstra
from torchvq.systems.conditions import ConditionSettings
from torchvq.systems.fitting import model_frames, on_device

if TYPE_CHECKING:
    from torchvq.systems.neural.recipe import NeuralRecipe

# Each takes about 0.1 MB.
MOST_VOICEPRINTS = 1000


class SecondOpinion:
    def __init__(self, recipe: NeuralRecipe, compute: Compute, features_of: Callable[[Tensor], Features]) -> None:
        self.recipe = recipe
        self.compute = compute
        self.features_of = features_of
        self._voiceprints: dict[int, SpeakerModels] = {}

    def settle(self, similarities: Tensor, full_band: Tensor, probes: Features) -> None:
        """Lowers, in place, those on a probe's shortlist whom the classic score likes less than another on it.

        Nobody is ever raised. `full_band` (U, S) marks the pairs that lack no treble, as the UBM needs.
        """
        settings = self.recipe.scoring
        best, shortlists = similarities.topk(min(settings.shortlist, similarities.shape[1]))
        close = best >= best[:, :1] - settings.close_call
        judged = (close.sum(1) > 1) & (full_band.gather(1, shortlists) | ~close).all(1)
        rows = judged.nonzero()[:, 0].tolist()
        if not rows:
            return
        voiceprints = self._voiceprints_of(set(shortlists[close & judged[:, None]].tolist()))
        for row in rows:
            speakers = shortlists[row, close[row]]
            first, *others = (voiceprints[speaker] for speaker in speakers.tolist())
            probe = self._cepstra(probes.select(slice(row, row + 1)))
            classic = first.concatenate(others).score(probe, self.compute.kernels)[0]
            similarities[row, speakers] -= settings.classic_weight * (classic.max() - classic).nan_to_num()

    def _voiceprints_of(self, speakers: set[int]) -> dict[int, SpeakerModels]:
        known = self._voiceprints  # Replaced whole, never changed, as threads share it.
        if missing := sorted(speakers - known.keys()):
            speech = self._cepstra(self.features_of(torch.tensor(missing)))
            made = self.recipe.model.fit(speech, self._shared, self.compute.kernels, [])
            known = known | {speaker: made.select(slice(place, place + 1)) for place, speaker in enumerate(missing)}
            self._voiceprints = known if len(known) <= MOST_VOICEPRINTS else {}
        return known

    def _cepstra(self, groups: Features) -> Speech:
        return self._wide_cepstra(model_frames(groups[FRAMES], self.compute.device))

    @cached_property
    def _wide_cepstra(self) -> Cepstra:
        return Cepstra(ConditionSettings().wide, Spectra(self.recipe.feature), self.recipe.feature.width)

    @cached_property
    def _shared(self) -> Tensors:
        assert isinstance(self.recipe.model, Voiceprint)
        prior = on_device(ubm.shipped("wide"), self.compute.device)
        return self.recipe.model.frozen_shared(prior, self.compute.kernels)
