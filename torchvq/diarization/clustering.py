"""From the embeddings of a recording's windows to its voices, by agglomerative clustering in two stages.

Average linkage first gathers windows into clusters that are small but pure. Those are then merged by their centroids,
which are far less noisy than any one window.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

# The mean cosine between the windows of a first cluster.
PURE_COSINE = 0.45
# Centroids of one voice reach this cosine, once it is corrected for their noise.
SAME_VOICE_COSINE = 0.72
# A centroid of this much speech is half voice and half noise.
HALF_RELIABLE_SECONDS = 3.0
# A voice needs this share of the speech, within these bounds. Hours of talk hold many odd moments.
LEAST_SHARE = 0.01
LEAST_SECONDS = (1.0, 5.0)
# Linkage takes quadratic time and memory, so a long recording is first clustered in parts.
WINDOWS_AT_ONCE = 2500
REFINEMENTS = 2


class Clusters(NamedTuple):
    sums: NDArray  # (C, D) of unit embeddings, weighted by their seconds
    seconds: NDArray  # (C,)

    @staticmethod
    def of(windows: Clusters, labels: NDArray) -> Clusters:
        _, labels = np.unique(labels, return_inverse=True)
        sums = np.zeros((labels.max() + 1, windows.sums.shape[1]), np.float32)
        np.add.at(sums, labels, windows.sums)
        return Clusters(sums, np.bincount(labels, windows.seconds))

    def select(self, wanted: NDArray) -> Clusters:
        return Clusters(self.sums[wanted], self.seconds[wanted])


def unit(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def find_voices(embeddings: NDArray, seconds: NDArray, count: int | None = None) -> NDArray:
    """Unit embeddings (W, D), each standing for (W,) seconds -> unit centroids (V, D). V is `count` if it can be."""
    windows = Clusters(embeddings * seconds[:, None].astype(np.float32), seconds)
    least_seconds = np.clip(LEAST_SHARE * seconds.sum(), *LEAST_SECONDS)
    fewest = count or 1
    parts = np.array_split(np.arange(len(seconds)), -(-len(seconds) // WINDOWS_AT_ONCE))
    in_parts = [_merge(_pure_clusters(windows.select(part), fewest), fewest) for part in parts]
    voices = Clusters(*map(np.concatenate, zip(*in_parts)))
    for _ in range(REFINEMENTS):
        voices = _merge(voices, fewest, count)
        voices = _without_small(voices, least_seconds, fewest)
        nearest = (embeddings @ unit(voices.sums).T).argmax(1)
        voices = Clusters.of(windows, nearest)
    return unit(voices.sums)


def _pure_clusters(windows: Clusters, fewest: int) -> Clusters:
    if len(windows.seconds) == 1:
        return windows
    tree = linkage(windows.sums, "average", "cosine")
    labels = fcluster(tree, 1 - PURE_COSINE, "distance")
    if labels.max() < fewest:
        labels = fcluster(tree, fewest, "maxclust")
    return _without_small(Clusters.of(windows, labels), LEAST_SECONDS[0], fewest)


def _without_small(clusters: Clusters, least_seconds: float, fewest: int) -> Clusters:
    largest_first = np.argsort(-clusters.seconds, kind="stable")
    large = int((clusters.seconds >= least_seconds).sum())
    return clusters.select(largest_first[: max(large, fewest)])


def _merge(clusters: Clusters, fewest: int, most: int | None = None) -> Clusters:
    """Joins the closest pair for as long as it is one voice, or there are too many."""
    while len(clusters.seconds) > fewest:
        cosines = _corrected_cosines(clusters)
        np.fill_diagonal(cosines, -np.inf)
        first, second = np.unravel_index(cosines.argmax(), cosines.shape)
        too_many = most is not None and len(cosines) > most
        if cosines[first, second] < SAME_VOICE_COSINE and not too_many:
            break
        labels = np.arange(len(cosines))
        labels[second] = first
        clusters = Clusters.of(clusters, labels)
    return clusters


def _corrected_cosines(clusters: Clusters) -> NDArray:
    """(C, C), with Spearman's correction for attenuation: a centroid of little speech is noisy, so near to nothing."""
    reliability = clusters.seconds / (clusters.seconds + HALF_RELIABLE_SECONDS)
    corrected = unit(clusters.sums) / np.sqrt(reliability)[:, None]
    return corrected @ corrected.T
