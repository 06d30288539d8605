"""Rebuild torchvq/systems/ubm.safetensors: python scripts/build_ubm.py LIBRISPEECH_FOLDER

The folder holds `enroll/` and `test/`, each with a folder a speaker. Only speakers with no test files are used.
The shipped model is from 192 speakers of LibriSpeech train-clean-100 (Panayotov et al., 2015; CC BY 4.0).
"""

import sys

from torchvq.core import tensor_file
from torchvq.corpora import DataSettings
from torchvq.features.extraction import Extractor
from torchvq.kernels import Compute
from torchvq.systems import ubm
from torchvq.systems.conditions import NAMES
from torchvq.systems.enrollment import read_speakers
from torchvq.systems.recipe import RECIPES

if __name__ == "__main__":
    corpus = DataSettings("folder", sys.argv[1]).read()
    system = RECIPES["classic"].build(Compute.choose("cpu"))
    tested = {recording.speaker for recording in corpus.test}
    recordings = [recording for recording in corpus.enroll if recording.speaker not in tested]
    speakers, _ = read_speakers(recordings, Extractor(system))
    tensors = {}
    for condition, name in enumerate(NAMES):
        speech = system.cepstra[condition](system.spectra_in(condition, speakers.features))
        tensors |= tensor_file.prefixed(f"{name}/", system.recipe.model.fit_prior(speech, system.compute.kernels))
    credit = "LibriSpeech train-clean-100 (Panayotov et al., 2015), CC BY 4.0"
    tensor_file.write(ubm.FILE, tensors, {"data": credit, "speakers": len(speakers.names)})
    ubm.FILE.chmod(0o644)
    print(f"Wrote {ubm.FILE} from {len(speakers.names)} speakers")
