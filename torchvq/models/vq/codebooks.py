"""Vector quantization: a speaker is a codebook, and a probe scores minus its mean distortion (Soong et al., 1985)."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_choice, require_range
from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import Kernels
from torchvq.kernels.precision import Origin
from torchvq.models.base import TRAINERS, SpeakerModels, Tensors, Trainer
from torchvq.models.vq.distances import DISTANCES, fit_distance, in_codebook_space
from torchvq.models.vq.lloyd import Lloyd


@dataclass(frozen=True, eq=False)
class Codebooks(SpeakerModels):
    codewords: Tensor  # (S, M, d), after the shared whitening if there is one
    cityblock: bool = False

    @cached_property
    def origin(self) -> Origin:
        return Origin.of(self.codewords)

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        frames = in_codebook_space(trials.joined, self.shared)
        distortions = kernels.distances(frames.rows, frames.offsets, self.codewords, self.origin, self.cityblock)
        return _scores(distortions, frames)

    def search(self, trials: Speech, kernels: Kernels, top: int, gains: Tensor) -> Tensor:
        if self.cityblock:
            return self.score(trials, kernels)
        frames = in_codebook_space(trials.joined, self.shared)
        distortions = kernels.best_distances(frames, self.codewords, self.origin, top, gains)
        return _scores(distortions, frames)


def _scores(distortions: Tensor, frames: Ragged) -> Tensor:
    """Minus the mean per frame of summed distortions (U, S), in place."""
    return distortions.div_(-frames.lengths.to(distortions)[:, None])


@dataclass(frozen=True)
class CodebookTrainer(Trainer):
    loss = "mean_squared_distortion"

    size: int = 256
    iterations: int = 20
    tolerance: float = 1e-3
    distance: str = "euclidean"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("model.iterations", self.iterations, 1, limits.ITERATIONS)
        require_range("model.tolerance", self.tolerance, 0, 1)
        require_choice("model.distance", self.distance, DISTANCES)

    @abstractmethod
    def codewords(self, lloyd: Lloyd) -> Tensor: ...

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        return fit_distance(self.distance, speech.joined, kernels)

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Codebooks:
        lloyd = self._lloyd(speech, shared, kernels)
        models = self.restore({"codewords": self.codewords(lloyd)}, shared)
        losses += lloyd.losses
        return models

    def restore(self, stacked: Tensors, shared: Tensors) -> Codebooks:
        return Codebooks(stacked["codewords"], self.distance == "cityblock", shared=shared)

    def _lloyd(self, speech: Speech, shared: Tensors, kernels: Kernels) -> Lloyd:
        return Lloyd(in_codebook_space(speech.joined, shared), kernels, self.iterations, self.tolerance)


@dataclass(frozen=True)
class LBG(CodebookTrainer):
    """Splitting, as in Linde, Buzo and Gray (1980). `iterations` is for each split."""

    name = "lbg"

    def codewords(self, lloyd: Lloyd) -> Tensor:
        return deque(lloyd.lbg(self.size), maxlen=1)[0]

    def fit_every_size(self, speech: Speech, shared: Tensors, kernels: Kernels) -> Iterator[Codebooks]:
        """What `fit` gives for sizes 1, 2, 4 and so on up to `size`, from one run."""
        for codewords in self._lloyd(speech, shared, kernels).lbg(self.size):
            yield self.restore({"codewords": codewords}, shared)


@dataclass(frozen=True)
class KMeans(CodebookTrainer):
    """Lloyd's algorithm (1982), from k-means++ (Arthur and Vassilvitskii, 2007) or from random frames."""

    name = "kmeans"

    iterations: int = 100
    tolerance: float = 1e-4
    start: str = "kmeans++"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.start", self.start, ("kmeans++", "random"))

    def codewords(self, lloyd: Lloyd) -> Tensor:
        return lloyd.kmeans(self.size, self.start, self.seed)


TRAINERS.add(LBG.name, LBG)
TRAINERS.add(KMeans.name, KMeans)
