"""Rebuild torchvq/background.safetensors: python scripts/build_background.py LIBRISPEECH_FOLDER

The folder holds `enroll/` and `test/`, each with a folder a speaker. Only speakers with no test files are used.
The shipped model is from 192 speakers of LibriSpeech train-clean-100 (Panayotov et al., 2015; CC BY 4.0).
"""

import sys

import torch

from torchvq.core import tensor_file
from torchvq.corpora import DataSettings
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FrontEnd
from torchvq.features.views import views_of
from torchvq.gallery.fitting import BACKGROUND
from torchvq.gallery.kept import collect
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES

if __name__ == "__main__":
    corpus, recipe, compute = DataSettings("folder", sys.argv[1]).read(), RECIPES["best"], Compute.choose("cpu")
    tested = {recording.speaker for recording in corpus.test}
    recordings = [recording for recording in corpus.enroll if recording.speaker not in tested]
    kept = collect(recordings, Extractor(FrontEnd(recipe.feature, compute)), recipe.kept_frames, print)
    speech, views = kept.for_training(torch.arange(len(kept.names)), compute.device), views_of(recipe.feature)
    tensors = {
        f"{view.name}/{name}": tensor
        for view in views.all
        for name, tensor in recipe.model.fit_prior(views.of_enrollment(view, speech), compute.kernels).items()
    }
    credit = "LibriSpeech train-clean-100 (Panayotov et al., 2015), CC BY 4.0"
    tensor_file.write(BACKGROUND, tensors, {"data": credit, "speakers": len(kept.names)})
    BACKGROUND.chmod(0o644)
    print(f"Wrote {BACKGROUND} from {len(kept.names)} speakers")
