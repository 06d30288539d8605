"""Speech detection, against Silero's own TorchScript model and on sounds that are not speech."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from sounds import RATE, music, peak_normalised, rumble, tone
from torchvq.corpora.synthetic import speak
from torchvq.features.silero import CHUNK, CONTEXT, installed_silero, packaged_file
from torchvq.features.vad import BLOCK, VadSettings, VadStream, find_spans, speech_evidence, speech_spans


def voice(number, seconds=3.0):
    return torch.from_numpy(peak_normalised(speak(0, number, 0, seconds)))


def spans_of(sounds):
    return speech_spans([torch.as_tensor(sound) for sound in sounds], VadSettings())


def read(path):
    return peak_normalised(soundfile.read(path)[0])


@pytest.fixture(scope="module")
def oracle():
    model = torch.jit.load(packaged_file("silero_vad.jit"))
    return lambda waveform: model.audio_forward(waveform[None], RATE)[0]


def test_the_network_equals_the_torchscript_model(oracle):
    waveform = torch.cat([voice(0), torch.from_numpy(music(0, 2)), voice(1)])
    chunks = torch.nn.functional.pad(waveform, (CONTEXT, 0)).unfold(0, CONTEXT + CHUNK, CHUNK)
    network = installed_silero()
    probabilities, _ = network.decode(network.encode(chunks)[:, None])
    assert torch.allclose(probabilities[:, 0], oracle(waveform), atol=1e-4)


def test_the_second_hearing_goes_on_from_the_block_before(oracle):
    waveform = voice(2)[: 2 * BLOCK - 700]
    assert np.allclose(speech_evidence([waveform])[0][:, 1], oracle(waveform), atol=1e-4)


def test_a_batch_equals_its_items_alone():
    waveforms = [voice(0, 20), torch.zeros(0), voice(1, 9.3), voice(2)[:100], voice(3)[:BLOCK]]
    for waveform, together in zip(waveforms, speech_evidence(waveforms)):
        assert len(together) == -(-len(waveform) // CHUNK)
        assert np.allclose(together, speech_evidence([waveform])[0], atol=1e-4)
    assert spans_of([]) == []
    assert spans_of([torch.zeros(0)])[0].shape == (0, 2)


@given(st.lists(st.integers(0, 3 * RATE), max_size=6))
def test_a_stream_equals_the_whole(cuts):
    waveform = voice(4)
    stream = VadStream()
    pieces = [stream.push(piece) for piece in waveform.tensor_split(sorted(cuts))]
    pieces.append(stream.push(waveform[:0], last=True))
    assert np.allclose(np.concatenate(pieces), speech_evidence([waveform])[0], atol=1e-4)


def test_a_span_needs_confidence_and_lasts_while_plausible():
    track = np.array([0.5, 0.9, 0.5, 0, 0, 0, 0.5, 0.9, 0.9, 0.9, 0, 0.9, 0.9, 0.9, 0.5, 0])
    spans = find_spans(np.column_stack([track, track, track]), VadSettings(margin_seconds=CHUNK / RATE))
    assert (spans / CHUNK).tolist() == [[5, 16]]


def test_tones_noise_and_music_are_not_speech():
    sounds = [*map(tone, (100, 440, 1000)), rumble(0), rumble(1, pole=0), *map(music, range(15, 25)), torch.zeros(RATE)]
    assert [len(spans) for spans in spans_of(sounds)] == [0] * len(sounds)


def test_a_voice_is_found_after_louder_music():
    for spans in spans_of([torch.cat([torch.from_numpy(music(seed)), 0.1 * voice(seed)]) for seed in range(4)]):
        assert spans.min() > 9.8 * RATE and spans.diff().sum() > 2 * RATE


@pytest.mark.parametrize("level", [1, 0.1])
def test_music_before_speech_changes_nothing(data, level):
    for seed, path in enumerate(sorted(data.glob("speechocean/test/*/*.flac"))[::100]):
        speech = level * torch.from_numpy(read(path))
        alone, after_music = spans_of([speech, torch.cat([torch.from_numpy(music(seed)), speech])])
        ends = (after_music - 10 * RATE).flatten()[[0, -1]]
        assert (ends - alone.flatten()[[0, -1]]).abs().max() < 0.2 * RATE


def test_every_short_word_is_speech_and_the_boiler_is_not(data):
    words = [read(path) for path in sorted(data.glob("commands/test/*/*.flac"))]
    assert all(len(spans) for spans in spans_of(words))
    boiler = read(data / "noise/boiler.flac")
    assert not any(len(spans) for spans in spans_of([boiler, *map(peak_normalised, np.array_split(boiler, 15))]))


def test_silero_s_package_is_never_imported():
    program = "import sys, torchvq.features.silero as s; s.installed_silero(); assert 'silero_vad' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
