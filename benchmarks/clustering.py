"""k-means and LBG for all speakers, against scikit-learn and faiss on the CPU and flash-kmeans on a GPU."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from speech import frames_of

import torchvq

STEPS = 20


def scikit_learn(frames, starts):
    from sklearn.cluster import KMeans

    pairs = ((x.numpy(), c.numpy()) for x, c in zip(frames, starts))
    fits = (KMeans(len(c), init=c, n_init=1, max_iter=STEPS, tol=0).fit(x) for x, c in pairs)
    return torch.from_numpy(np.stack([fit.cluster_centers_ for fit in fits]))


def faiss(frames, starts):
    import faiss

    def fit(x, c):
        options = {"niter": STEPS, "min_points_per_centroid": 1, "max_points_per_centroid": 10**6}
        kmeans = faiss.Kmeans(x.shape[1], len(c), **options)
        kmeans.train(x.numpy(), init_centroids=c.numpy())
        return kmeans.centroids

    return torch.from_numpy(np.stack([fit(x, c) for x, c in zip(frames, starts)]))


def flash_kmeans(frames, starts):
    from flash_kmeans import batch_kmeans_Euclid

    # It takes equal lengths, and widths of at least 16.
    x, c = (torch.nn.functional.pad(t, (0, -t.shape[2] % 16)) for t in (torch.stack(list(frames)), starts))
    return batch_kmeans_Euclid(x, c.shape[1], max_iters=STEPS, tol=0.0, init_centroids=c)[1][..., : starts.shape[2]]


def lbg_by(kmeans, frames, size):
    """The same splitting, around a peer's k-means."""
    nudge = torch.stack([0.01 * x.std(0) for x in frames])[:, None]
    codebooks = torch.stack([x.mean(0) for x in frames])[:, None]
    while codebooks.shape[1] < size:
        codebooks = kmeans(frames, torch.cat([codebooks - nudge, codebooks + nudge], 1))
    return codebooks


def compare(table, shape, frames, size):
    cuda = table.device.type == "cuda"
    peers = {"scikit-learn": scikit_learn, "faiss": faiss}
    if cuda:
        peers = {"flash-kmeans": flash_kmeans} if find_spec("flash_kmeans") else {}
        frames = [x[: min(map(len, frames))] for x in frames]
    starts = torch.stack([x[torch.randperm(len(x))[:size]] for x in frames])
    few = len(frames) if cuda else min(len(frames), 20)  # CPU peers take one speaker at a time, so they scale.

    def agree(ours, theirs):
        errors = [
            sum(torch.cdist(x, c).amin(1).square().sum() for x, c in zip(frames[:few], fit)) for fit in (ours, theirs)
        ]
        return errors[0] <= 1.01 * errors[1]

    scale, target = len(frames) / few, "3x" if cuda else "4x"
    options = {"iterations": STEPS, "tolerance": 0}

    def kmeans(backend, count=None):
        return torchvq.kmeans(frames[:count], size, start=starts[:count], backend=backend, **options)

    def lbg(backend, count=None):
        return torchvq.lbg(frames[:count], size, backend=backend, **options)

    for work, ours, theirs in (
        ("k-means", kmeans, lambda fit: fit(frames[:few], starts[:few])),
        ("LBG", lbg, lambda fit: lbg_by(fit, frames[:few], size)),
    ):
        others = {name: (partial(theirs, fit), scale) for name, fit in peers.items()}
        some = min(len(frames), 5 * few)  # The reference batches speakers, so it gets more of them.
        reference = partial(ours, "torch", some), len(frames) / some
        table.compare(work, shape, ours, others, agree, target, reference=reference)


def run(table, data):
    compare(table, "630 x 12 x 256, synthetic speech", frames_of(table.device)[0], 256)
    for speakers, length, width, size in (
        (630, 1024, 12, 256),
        (630, 1024, 11, 16),
        (125, 2500, 30, 64),
        (20, 6000, 64, 1024),
        (5, 1024, 12, 256),
    ):
        frames = list(torch.randn(speakers, length, width, device=table.device))
        compare(table, f"{speakers} x {width} x {size}, {length:,} frames each", frames, size)
