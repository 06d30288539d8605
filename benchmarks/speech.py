"""Frames of synthetic voices, shaped like the first paper's TIMIT protocol."""

from functools import cache

from torchvq.core.ragged import Speech, offsets_of
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import join_trials
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FeatureSettings, FrontEnd
from torchvq.kernels import Compute


@cache
def frames_of(device, speakers=630, root=None, join=3):
    """Each speaker's enrollment frames, and each trial's, as lists of (T, 12). `root` is a folder of real speech."""
    corpus = (DataSettings("folder", str(root)) if root else DataSettings(speakers=speakers)).read()
    extractor, sides = Extractor(FrontEnd(FeatureSettings(), Compute.choose(device))), ([], [])
    for side, trials in zip(sides, (join_trials(corpus.enroll, 10_000), join_trials(corpus.test, join))):
        for span, batch in extractor.batches([trial.sources for trial in trials]):
            side += Speech(batch.frames, offsets_of([len(trial.sources) for trial in trials[span]])).joined
    return sides
