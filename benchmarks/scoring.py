"""All distortions, against chunked `torch.cdist` and, on a GPU where it is installed, PyKeOps."""

from importlib.util import find_spec

import torch
from speech import frames_of

import torchvq


def cdist(trials, codebooks):
    """A trial at a time, in chunks of speakers sized for the cache, which is the fastest way to call it."""
    room = 1 << (28 if codebooks.is_cuda else 20)

    def one(x):
        parts = codebooks.split(max(1, room // (len(x) * codebooks.shape[1])))
        return torch.cat([torch.cdist(x.expand(len(part), -1, -1), part).amin(2).sum(1) for part in parts])

    return torch.stack([one(x) for x in trials])


def pykeops(trials, codebooks):
    from pykeops.torch import LazyTensor

    frames = LazyTensor(torch.cat(list(trials))[None, :, None])
    nearest = frames.sqdist(LazyTensor(codebooks[:, None])).min(dim=2)[..., 0].sqrt()
    return torch.stack([part.sum(1) for part in nearest.split([len(x) for x in trials], 1)])


def compare(table, shape, trials, codebooks, target):
    # A CPU peer is timed on a few trials and scaled: it takes them one at a time anyway.
    few = trials if codebooks.is_cuda else trials[: max(1, 10**7 // codebooks.numel())]
    frames = sum(map(len, trials))
    scale = frames / sum(map(len, few))
    peers = {"cdist": (lambda: cdist(few, codebooks), scale)}
    if codebooks.is_cuda and find_spec("pykeops"):
        peers["PyKeOps"] = lambda: pykeops(trials, codebooks)
    table.compare(
        "all distortions",
        shape,
        lambda backend: torchvq.distortion(trials, codebooks, backend=backend),
        peers,
        lambda ours, theirs: torch.allclose(ours[: len(theirs)], theirs, rtol=1e-4),
        target,
        frames * codebooks.numel(),
        (lambda: torchvq.distortion(few, codebooks, backend="torch"), scale),
    )


def run(table, data):
    device = table.device
    narrow, any_shape = ("60x", "30x") if device.type == "cuda" else ("5x", "2x")
    enrolled, trials = frames_of(device)
    compare(table, "630 x 12 x 256, 630 synthetic trials", trials, torchvq.lbg(enrolled, 256), narrow)
    shapes = [(630, 12, size, count) for size in (16, 256, 1024) for count in (1, 50)]
    shapes += [(630, width, size, 10) for width, size in ((11, 32), (30, 64), (39, 100), (64, 16), (64, 1024))]
    for speakers, width, size, count in [*shapes, (5, 12, 256, 1), (5, 12, 256, 3000)]:
        lengths = [384] if count == 1 else torch.randint(50, 700, (count,)).tolist()
        trials = [torch.randn(length, width, device=device) for length in lengths]
        shape = f"{speakers} x {width} x {size}, " + ("1 trial" if count == 1 else f"{count:,} ragged trials")
        codebooks = torch.randn(speakers, size, width, device=device)
        compare(table, shape, trials, codebooks, narrow if width == 12 else any_shape)
