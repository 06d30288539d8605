"""The best speaker by fast search: its time against `cdist` and flash-maxsim, and whether it ever differs."""

import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import torch
from scoring import cdist
from speech import frames_of

import torchvq
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Recording
from torchvq.features.extraction import Extractor, plan_batches
from torchvq.kernels import Compute
from torchvq.kernels.search import screen
from torchvq.systems.calibration import threshold
from torchvq.systems.enrollment import read_speakers, train
from torchvq.systems.recipe import RECIPES


def flash_maxsim(trials, codebooks):
    """It sums greatest dot products, which with one more column are least squared distances."""
    from flash_maxsim import flash_maxsim

    rows = torch.cat([2 * codebooks, -codebooks.square().sum(2, keepdim=True)], 2)
    queries = [torch.nn.functional.pad(x, (0, 1), value=1.0) for x in trials]
    rows, *queries = (torch.nn.functional.pad(x, (0, -x.shape[-1] % 16)).half() for x in (rows, *queries))
    return torch.stack([flash_maxsim(query, rows).argmax() for query in queries])


def compare(table, shape, trials, codebooks):
    cuda, few = codebooks.is_cuda, trials[:10]
    scale = sum(map(len, trials)) / sum(map(len, few))
    peers = {"cdist": (lambda: cdist(few, codebooks).argmin(1), scale)}
    if cuda and find_spec("flash_maxsim"):
        peers["flash-maxsim"] = lambda: flash_maxsim(trials, codebooks)
    least = 0.9 if cuda else 1  # Squared distances in float16 pick another speaker now and then.
    table.compare(
        "best speaker",
        shape,
        lambda backend: torchvq.best_speakers(trials, codebooks, backend=backend)[1][:, 0],
        peers,
        lambda ours, theirs: (ours[: len(theirs)] == theirs).double().mean() >= least,
        "2x" if cuda else "30x",
        reference=(lambda: torchvq.best_speakers(few, codebooks, backend="torch")[1][:, 0], scale),
    )


def screened(frames, codebooks, origin, top, gains):
    """The GPU's rule on the CPU's distances, so that it is checked where there is no GPU."""
    distances = partial(Compute.choose("cpu").kernels.distances, codebooks=codebooks, origin=origin)
    full = distances(frames.rows, frames.offsets)
    return screen(frames, top, gains.expand_as(full), partial(distances, offsets=None), lambda u, s: full[u, s])


def differences(recipe, compute, enroll, tests):
    """For each rule, how many trials get other candidates or another decision, and the share of pairs it drops."""
    system, differing, dropped = recipe.build(compute), Counter(), Counter()
    extractor, sources = Extractor(system), [recording.source for recording in tests]
    speakers, _ = read_speakers(enroll, extractor)
    scorer = system.scorer(train(system, speakers))
    rules = {compute.kernels.name: compute.kernels.best_distances}
    if compute.device.type == "cpu":
        rules["the GPU's rule"] = screened
    for span in plan_batches([[source] for source in sources]):
        trials = extractor(sources[span]).features
        full = scorer.score(trials)
        for name, rule in rules.items():
            with patch.object(compute.kernels, "best_distances", rule):
                fast = scorer.score(trials, top=5)
            other = (fast.topk(5).indices != full.topk(5).indices).any(1)
            other |= (fast.amax(1) >= threshold(0.05)) != (full.amax(1) >= threshold(0.05))
            differing[name] += int(other.sum())
            dropped[name] += int(fast.isinf().sum()) / len(tests) / len(speakers.names)
    return [f"{r}: {differing[r]} of {len(tests):,} trials differ, {dropped[r]:.0%} of pairs dropped" for r in rules]


def check_agreement(data, compute):
    """630 speakers. A tenth of the synthetic trials are strangers', whose best scores are all close calls."""
    synthetic = DataSettings(speakers=700).read()
    enroll = [recording for recording in synthetic.enroll if recording.source.voice < 630]
    tests = [Recording("", replace(r.source, take=r.source.take + 3 * k)) for k in range(5) for r in synthetic.test]
    cases = {"synthetic": (enroll, tests)}
    if data:
        real = [DataSettings("folder", str(data / name)).read() for name in ("speechocean", "librispeech")]
        both = [r._replace(speaker=f"{i} {r.speaker}") for i, corpus in enumerate(real) for r in corpus.enroll]
        fill = [r for r in enroll if r.source.voice < 630 - len({r.speaker for r in both})]
        cases["both corpora, and synthetic speakers up to 630"] = (both + fill, real[0].test + real[1].test)
    for title, sides in cases.items():
        for name in ("paper", "classic"):
            lines = differences(RECIPES[name], compute, *sides)
            print(f"fast search, recipe={name}, {title}", *lines, sep="\n  ", file=sys.stderr)


def run(table, data):
    enrolled, trials = frames_of(table.device)
    codebooks = torchvq.lbg(enrolled, 256)
    compare(table, "630 x 12 x 256, 630 synthetic trials", trials, codebooks)
    compare(table, "630 x 12 x 256, 1 synthetic trial", trials[:1], codebooks)
    if data:
        ocean, readers = (
            frames_of(table.device, root=data / "speechocean"),
            frames_of(table.device, root=data / "librispeech"),
        )
        real = torchvq.lbg(ocean[0] + readers[0], 256)
        shape = "630 x 12 x 256 (338 real), 250 real trials of 3 files"
        compare(table, shape, ocean[1], torch.cat([real, codebooks[len(real) :]]))
    with patch("torchvq.kernels.cuda.backend.LEAST_SEARCH", 0) if table.device.type == "cuda" else nullcontext():
        check_agreement(data, Compute.choose(table.device))
