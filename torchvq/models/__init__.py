"""Speaker models. They see frames only: never a path, a name or a config."""

from torchvq.models.base import SpeakerModels, Trainer
from torchvq.models.codebooks import LBG, KMeans
from torchvq.models.hmm_training import HMM
from torchvq.models.mixtures import GMM
from torchvq.models.voiceprints import Voiceprint

__all__ = ["HMM", "TRAINERS", "SpeakerModels", "Trainer"]

TRAINERS: dict[str, type[Trainer]] = {trainer.name: trainer for trainer in (LBG, KMeans, GMM, HMM, Voiceprint)}
