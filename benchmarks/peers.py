"""The two peers' recipes, from files to answers. This script imports nothing of torchvq.

    python benchmarks/peers.py scikit-learn|resemblyzer CORPUS [TEST_FOLDER...]

It prints JSON: for each test folder (by default CORPUS/test), each file's answer.
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile


def scikit_learn(speakers):
    """librosa's 20 MFCCs and their deltas, and a 16-component diagonal mixture for each speaker."""
    import librosa
    from sklearn.mixture import GaussianMixture

    def frames(path):
        samples, rate = soundfile.read(path, dtype="float32")
        cepstra = librosa.feature.mfcc(y=samples, sr=rate, n_mfcc=20, n_fft=512, win_length=400, hop_length=160)
        return np.vstack([cepstra, librosa.feature.delta(cepstra)]).T

    def fit(x):
        mixture = GaussianMixture(16, covariance_type="diag", reg_covar=1e-3, random_state=0)
        try:
            return mixture.fit(x)
        except ValueError:  # Its faster float32 fit fails on stretches of digital silence.
            return mixture.fit(x.astype(np.float64))

    mixtures = [fit(np.vstack([*map(frames, files)])) for files in speakers]

    def score(files):
        # All files in one call for each speaker, which is far faster than a call for each pair.
        tests = [frames(path) for path in files]
        joined, starts = np.vstack(tests), np.cumsum([0, *map(len, tests[:-1])])
        return np.stack([np.add.reduceat(mixture.score_samples(joined), starts) for mixture in mixtures], 1)

    return score


def resemblyzer(speakers):
    """A pretrained neural encoder, and cosine scores."""
    from resemblyzer import VoiceEncoder, preprocess_wav

    encoder = VoiceEncoder("cpu", verbose=False)

    def waveforms(files):
        return [preprocess_wav(*soundfile.read(path, dtype="float32")) for path in files]

    voices = np.stack([encoder.embed_speaker(waveforms(files)) for files in speakers])
    return lambda files: np.stack([encoder.embed_utterance(waveform) for waveform in waveforms(files)]) @ voices.T


if __name__ == "__main__":
    peer, corpus, *tests = sys.argv[1:]
    folders = sorted(Path(corpus, "enroll").iterdir())
    score = {"scikit-learn": scikit_learn, "resemblyzer": resemblyzer}[peer]([sorted(f.iterdir()) for f in folders])
    answers = {}
    for test in tests or [Path(corpus, "test")]:
        files = sorted(Path(test).glob("*/*"))
        answers |= {str(path): folders[best].name for path, best in zip(files, score(files).argmax(1))}
    print(json.dumps(answers))
