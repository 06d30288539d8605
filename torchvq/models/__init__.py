"""Speaker models. They see frames only: never a path, a name or a config."""

from torchvq.models.base import TRAINERS, SpeakerModels, Trainer
from torchvq.models.gmm.mixtures import GMM
from torchvq.models.hmm.training import HMM
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.models.vq.codebooks import LBG, KMeans

__all__ = ["GMM", "HMM", "LBG", "TRAINERS", "KMeans", "SpeakerModels", "Trainer", "Voiceprint"]
