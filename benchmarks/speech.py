"""Frames of synthetic voices, shaped like the first paper's TIMIT protocol."""

from functools import cache

from torchvq.core.ragged import offsets_of
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import join_trials
from torchvq.features.extraction import Extractor, plan_batches
from torchvq.features.streams import FRAMES
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES


@cache
def frames_of(device, speakers=630, root=None, join=3):
    """Each speaker's enrollment frames, and each trial's, as lists of (T, 12). `root` is a folder of real speech."""
    corpus = (DataSettings("folder", str(root)) if root else DataSettings(speakers=speakers)).read()
    extractor, sides = Extractor(RECIPES["paper"].build(Compute.choose(device))), ([], [])
    for side, trials in zip(sides, (join_trials(corpus.enroll, 10_000), join_trials(corpus.test, join))):
        groups = [trial.sources for trial in trials]
        for span in plan_batches(groups):
            batch = extractor([source for group in groups[span] for source in group])
            side += batch.features.grouped(offsets_of([len(group) for group in groups[span]]))[FRAMES].joined
    return sides
