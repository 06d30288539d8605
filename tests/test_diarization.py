"""`diarize`, and the steps that it shares with timelines."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate

import torchvq
from sounds import RATE, music
from talks import Talk, assert_in_order, real, synthetic
from torchvq.diarization import clustering, speech
from torchvq.diarization.resegmentation import ChangeCost, resegment
from torchvq.diarization.speech import FRAME_SECONDS, Speech
from torchvq.diarization.turns import Turn, finished
from torchvq.kernels import Compute

pytestmark = pytest.mark.filterwarnings("ignore:'uem' was approximated")
CPU = Compute.choose("cpu", "torch")


def planted(seed, sizes):
    """Noisy unit embeddings of as many voices as there are sizes, and whose each one is."""
    draw = np.random.default_rng(seed)
    owners = draw.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noisy = draw.normal(size=(len(sizes), 192))[owners] + 0.9 * draw.normal(size=(len(owners), 192))
    return clustering.unit(noisy).astype(np.float32), owners


@given(st.integers(0, 99), st.lists(st.integers(4, 40), min_size=1, max_size=8), st.sampled_from([50, 2500]))
def test_clustering_finds_planted_voices_whole_or_in_parts(seed, sizes, at_once):
    embeddings, owners = planted(seed, sizes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "WINDOWS_AT_ONCE", max(at_once, sum(sizes) // 2 + 1))
        centroids = clustering.find_voices(embeddings, np.full(len(owners), 0.75))
    nearest = (embeddings @ centroids.T).argmax(1)
    assert len(centroids) == len(sizes) == len(set(zip(owners, nearest)))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 100])
def test_clustering_gives_the_count_asked_for_if_there_are_windows_enough(count):
    embeddings, _ = planted(0, [10, 10, 10])
    assert len(clustering.find_voices(embeddings, np.full(30, 0.75), count)) == min(count, 30)


@given(st.integers(0, 99))
def test_resegmentation_finds_the_best_of_all_paths(seed):
    draw, frames = np.random.default_rng(seed), 8
    scores, activity = draw.uniform(-0.25, 0.25, (frames, 2)), draw.random(frames) ** 4
    windows = np.column_stack([np.arange(frames), np.arange(frames) + 1])
    # Dear enough that no path gains by skipping a frame without a change.
    cost = ChangeCost(0.5 * FRAME_SECONDS, 2 * FRAME_SECONDS)
    segments = resegment(Speech(0, np.array([[0, frames]]), activity), windows, scores, cost, CPU)
    found = [segment.voice for segment in segments for _ in range(segment.start, segment.end)]

    def value(path):
        changes = np.diff(path, append=path[-1]) != 0
        changing = scores.max(1) - 0.5 - 1.5 * activity
        return np.where(changes, changing, scores[np.arange(frames), path]).sum()

    assert value(found) == pytest.approx(max(map(value, itertools.product([0, 1], repeat=frames))), abs=1e-4)


def test_a_change_moves_to_the_pause_near_it():
    activity = np.ones(200)
    activity[110] = 0
    spoken = Speech(0, np.array([[0, 200]]), activity)
    windows = spoken.windows()
    of_second = (windows[:, 1] - 104).clip(0, speech.WINDOW_FRAMES) / speech.WINDOW_FRAMES
    segments = resegment(spoken, windows, np.column_stack([1 - of_second, of_second]), ChangeCost(0.04, 0.25), CPU)
    assert segments == [(0, 111, 0), (111, 200, 1)]


@given(st.lists(st.integers(0, 40_000), max_size=5), st.sampled_from([8000, 11_025]))
def test_stretches_hold_every_sample_once_and_end_where_it_is_quiet(cuts, rate):
    samples = np.random.default_rng(0).normal(size=130 * rate).astype(np.float32)
    samples[109 * rate : 110 * rate] = 0
    first, second = speech.stretches(np.split(samples, 25 * np.sort(np.array(cuts, int))), rate)
    assert np.array_equal(np.concatenate([first.samples, second.samples]), samples)
    assert 109 < second.first * FRAME_SECONDS < 110
    assert second.end_seconds == pytest.approx(130, abs=1e-3)


def test_turns_join_across_short_pauses_and_share_the_pause_between_speakers():
    pieces = [Turn(0.1, 2, "a", 1), Turn(2.1, 4.1, "a", 3), Turn(4.3, 5, "b", 1), Turn(7, 8, "b", 1)]
    expected = [Turn(0, 4.2, "a", 2), Turn(4.2, 5.2, "b", 1), Turn(6.8, 8.1, "b", 1)]
    assert finished(pieces, duration=8.1) == expected


@pytest.fixture(scope="module")
def talk():
    voices = [1, 3, 1, None, 3, 1]
    labels = {1: "speaker_1", 3: "speaker_2"}
    return Talk([(labels[v], synthetic(v, i)) if v else ("", music(0, 4)) for i, v in enumerate(voices)])


def test_voices_are_numbered_in_order_of_appearance(tiny_encoder, talk):
    turns = torchvq.diarize(talk.samples, rate=RATE, speakers=2)
    assert talk.heard(turns) == talk.labels
    assert_in_order(turns, len(talk.samples) / RATE)


def test_one_voice_two_seconds_and_no_speech_are_ordinary(tiny_encoder):
    assert [turn.speaker for turn in torchvq.diarize(synthetic(1, 0, 2), rate=RATE)] == ["speaker_1"]
    for sound in (music(1), np.zeros(RATE), music(1)[:100]):
        assert torchvq.diarize(sound, rate=RATE, speakers=2) == []


def test_enrolled_voices_get_names_and_the_others_no_name_of_the_gallery_s(tiny_encoder, talk):
    gallery = torchvq.Gallery(recipe="paper")
    for name, voice in (("Ada", 3), ("speaker_1", 7), ("Bo", 9)):
        gallery.enroll([synthetic(voice, take) for take in (1, 4)], name, rate=RATE)
    turns = torchvq.diarize(talk.samples, rate=RATE, speakers=2, gallery=gallery)
    assert talk.heard(turns) == ["speaker_2", "Ada", "speaker_2", "", "Ada", "speaker_2"]


def test_the_command_takes_folders_and_goes_on_past_a_bad_file(tiny_encoder, command, talk):
    Path("calls").mkdir()
    talk.write("calls/first call.wav")
    soundfile.write("calls/quiet.wav", np.zeros(RATE), RATE)
    Path("calls/torn.wav").write_text("not audio")
    status, out, err = command("diarize", "calls", "--speakers", 2, "--json", "--rttm", "calls.rttm")
    records = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and "torn.wav" in err and "quiet.wav: holds no speech" in err
    assert {record["file"] for record in records} == {"calls/first call.wav"}
    assert load_rttm("calls.rttm")["first_call"].labels() == ["speaker_1", "speaker_2"]
    command("diarize", "calls/quiet.wav", "--plot", "quiet.png").succeeded()
    command("diarize", "calls/quiet.wav", "--speakers", 0).refused("speakers=0")


def test_without_the_encoder_it_says_how_to_get_it(command, talk):
    command("diarize", talk.write("talk.wav")).refused("torchvq download")


def test_real_voices_are_counted_and_placed(data, encoder):
    order = [(0, 0), (50, 0), (100, 0), (50, 1), (0, 1), (100, 1), (0, 2), (100, 2), (50, 2)]
    talk = Talk([(f"speaker_{speaker // 50 + 1}", real(data, speaker, take)) for speaker, take in order])
    turns = torchvq.diarize(talk.samples, rate=RATE)
    assert talk.heard(turns) == talk.labels
    assert len({turn.speaker for turn in turns}) == 3


def test_real_meetings_by_pyannote_s_measure(data, encoder, command):
    command("diarize", data / "meetings", "--rttm", "found.rttm").succeeded()
    found = load_rttm("found.rttm")
    error_rate = DiarizationErrorRate(collar=0.5, skip_overlap=True)
    for name, reference in load_rttm(data / "meetings/reference.rttm").items():
        error_rate(reference, found[name])
    assert abs(error_rate) < 0.16


def test_from_a_raw_recording_to_named_turns(data, encoder, command):
    def episode(takes, speakers):
        return Talk([(speaker, real(data, speaker, take)) for take in takes for speaker in speakers])

    episode(range(4), (0, 50)).write("episode1.flac")
    later = episode((4, 5), (50, 110, 0))
    command("diarize", "episode1.flac", "--rttm", "episode1.rttm").succeeded()
    command("enroll", "voices.db", "episode1.flac", "--labels", "episode1.rttm").succeeded()
    command("rename", "voices.db", "speaker_1", "Ada").succeeded()
    turns = torchvq.Gallery("voices.db").timeline(later.samples, rate=RATE)
    assert later.heard(turns) == ["speaker_2", None, "Ada"] * 2
    named = torchvq.diarize(later.samples, rate=RATE, gallery="voices.db")
    assert later.heard(named) == ["speaker_2", "speaker_1", "Ada"] * 2
