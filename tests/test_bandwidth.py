import numpy as np
import pytest
import scipy.signal
import soundfile
import torch

from channels import CHANNELS, RATE, as_16_bit
from torchvq.corpora.synthetic import speak
from torchvq.features.bandwidth import measure_band
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute

# Where each channel ends, give or take the width of the mel filters and of its own slope.
HIGH_EDGES = {"mp3": (4700, 6100), "12 kHz": (4700, 6000), "8 kHz": (3500, 4000), "telephone": (2700, 4300)}


def band_of(recordings):
    frontend = WidebandSettings().build(Compute.choose("cpu"))
    return measure_band(frontend([torch.from_numpy(samples) for samples in recordings]), frontend.spectra)


def share_within(edges, lowest, highest):
    return float(((edges >= lowest) & (edges <= highest)).float().mean())


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_edge_of_a_channel_is_found_in_noise_bursts(channel):
    generator = np.random.default_rng(0)
    bursts = np.float32(0.1 * generator.standard_normal(3 * RATE) * np.sin(np.arange(3 * RATE) / 1000))
    band = band_of([bursts, CHANNELS[channel](bursts)])
    assert (band.low[0], band.high[0]) == (0, 8000)
    assert share_within(band.high[1], *HIGH_EDGES[channel])
    assert share_within(band.low[1], 200, 420) if channel == "telephone" else band.low[1] == 0


def test_dull_speech_and_no_speech_have_the_full_band():
    dull = [as_16_bit(scipy.signal.lfilter([0.1], [1, -0.9], speak(0, voice, 0))) for voice in range(10)]
    assert band_of([*dull, np.zeros(0, np.float32)]).high.tolist() == [8000] * 11


@pytest.mark.parametrize("corpus", ["speechocean", "librispeech", "commands"])
def test_the_edges_of_real_speech(data, corpus):
    paths = sorted(data.glob(f"{corpus}/test/*/*"))
    recordings = [soundfile.read(path, dtype="float32")[0] for path in paths[:: len(paths) // 20]]
    assert share_within(band_of(recordings).high, 8000, 8000) >= 0.95
    for name, channel in CHANNELS.items():
        assert share_within(band_of(map(channel, recordings)).high, *HIGH_EDGES[name]) >= 0.85, name
