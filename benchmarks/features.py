"""MFCC and LPC from waveforms, against torchaudio and librosa."""

import numpy as np
import scipy.linalg
import torch

import torchvq
from torchvq.core.torchaudio_import import torchaudio
from torchvq.corpora.synthetic import speak
from torchvq.kernels import BACKENDS


def librosa_mfcc(waveforms, rate, width, filters):
    import librosa

    length = round(rate * 30 / 1000)
    frames = {"n_fft": length, "hop_length": rate // 50, "center": False, "window": np.hamming(length)}
    mel = librosa.feature.melspectrogram(y=waveforms.numpy(), sr=rate, n_mels=filters, htk=True, norm=None, **frames)
    return torch.from_numpy(librosa.feature.mfcc(S=np.log(mel), n_mfcc=width + 1)[:, 1:])


def librosa_lpc(waveforms, rate, width):
    import librosa

    length = round(rate * 30 / 1000)
    frames = waveforms.unfold(1, length, rate // 50).numpy() * np.hamming(length).astype(np.float32)
    # A recording at a time, which keeps its work in the cache and is its faster way.
    return torch.from_numpy(np.stack([-librosa.lpc(own, order=width)[:, 1:] for own in frames])).mT


def same_predictor(waveforms, rate, ours, theirs):
    """librosa uses Burg's method, so the two must leave the same error, not have the same coefficients."""
    if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5):  # As the reference back end's are.
        return True
    length = round(rate * 30 / 1000)
    frames = waveforms[0].double().unfold(0, length, rate // 50).numpy() * np.hamming(length)

    def error(frame, predictor):
        taps, lags = np.r_[1, -predictor], np.correlate(frame, frame, "full")[length - 1 :]
        return taps @ scipy.linalg.toeplitz(lags[: len(taps)]) @ taps

    return 0.95 < np.median([error(x, a) / error(x, b) for x, a, b in zip(frames, ours[0].T, theirs[0].T)]) <= 1


def compare(table, count, rate, width, filters):
    device, shape = table.device, f"{count} x 4 s at {rate // 1000} kHz, width {width}"
    voices = np.stack([speak(0, voice, 0, 4 * rate / 16_000) for voice in range(count)])
    waveforms = 1000 * torch.from_numpy(voices).to(device)  # Loud, so that no library's floor counts.
    mfcc = {backend: torchvq.MFCC(rate, width, filters, backend=backend).to(device) for backend in BACKENDS}
    lpc = {backend: torchvq.LPC(rate, width, backend=backend).to(device) for backend in BACKENDS}
    frames = {"n_fft": round(rate * 30 / 1000), "hop_length": rate // 50, "center": False, "n_mels": filters}
    window = {"window_fn": torch.hamming_window, "wkwargs": {"periodic": False}}
    theirs = torchaudio.transforms.MFCC(rate, width + 1, log_mels=True, melkwargs=frames | window).to(device)
    peers, lpc_peers = {"torchaudio": lambda: theirs(waveforms)[:, 1:]}, {"our MFCC": lambda: mfcc["auto"](waveforms)}
    if device.type == "cpu":
        peers["torchaudio, 16 at a time"] = lambda: torch.cat([theirs(part)[:, 1:] for part in waveforms.split(16)])
        peers["librosa"] = lambda: librosa_mfcc(waveforms, rate, width, filters)
        lpc_peers = {"librosa": (lambda: librosa_lpc(waveforms[:20], rate, width), count / min(count, 20))}
    table.compare(
        "MFCC", shape, lambda backend: mfcc[backend](waveforms), peers, lambda a, b: (a - b).abs().max() < 0.02, "2x"
    )
    table.compare(
        "LPC",
        shape,
        lambda backend: lpc[backend](waveforms),
        lpc_peers,
        lambda a, b: device.type == "cuda" or same_predictor(waveforms, rate, a.numpy(), b.numpy()),
        "10x" if device.type == "cpu" else "1x",
    )


def run(table, data):
    usual = [(630, 8000, 12, 19), (1, 8000, 12, 19), (200, 16_000, 30, 48)]
    for settings in [*usual, (100, 22_050, 20, 40), (50, 48_000, 20, 40)]:  # Frames of 2 x 331 samples, and long ones.
        compare(table, *settings)
