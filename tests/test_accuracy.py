"""`recipe=classic` on real speech: whom it puts first, and that it gives no wrong names. No probe was enrolled."""

import random
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from channels import CHANNELS, RATE, sampled_at
from sounds import music
from torchvq import Gallery, UnusableAudio

MOST_STRANGERS_NAMED = 0.1
MOST_MEMBERS_MISNAMED = 1 / 40
# Of speechocean. The neural recipe takes most pairs of their files for one person too.
SOUND_ALIKE = {("0048", "0075")}


@cache
def read(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def files(folder, names=None):
    return [path for name in names or names_in(folder) for path in sorted((folder / name).iterdir())]


def folders(corpus, names):
    return [corpus / "enroll" / name for name in names]


def gallery_of(speakers):
    """Enrolled at once, from a folder for each speaker."""
    gallery = Gallery(recipe="classic")
    with tempfile.TemporaryDirectory() as folder:
        for speaker in speakers:
            Path(folder, speaker.name).symlink_to(speaker)
        assert set(gallery.enroll(folder).alike) <= SOUND_ALIKE
    return gallery


def alone(audio):
    gallery = Gallery(recipe="classic")
    gallery.enroll(audio, "one", rate=RATE)
    return gallery


def shares(gallery, paths, change=None):
    """Of the clips: those whose speaker is first, those named right, and those named wrong."""
    answers = gallery.identify_all([change(read(path)) for path in paths] if change else paths, rate=RATE)
    rows = [
        (answer.candidates[0].speaker == name, answer.speaker == name, answer.speaker not in (None, name))
        for answer, name in zip(answers, (path.parent.name for path in paths))
    ]
    return np.mean(rows, 0)


def named(gallery, clips):
    answers = gallery.identify_all(clips, rate=RATE)
    return [not isinstance(answer, UnusableAudio) and answer.speaker is not None for answer in answers]


def joined(paths, seconds):
    return np.concatenate([read(path) for path in paths])[: seconds * RATE]


@pytest.fixture(scope="module")
def ocean(data):
    return data / "speechocean"


@pytest.fixture(scope="module")
def everyone(data):
    return cache(lambda corpus: gallery_of(sorted((data / corpus / "enroll").iterdir())))


@pytest.fixture(scope="module")
def ten(data):
    """A gallery of ten speakers, and five clips of each."""

    @cache
    def of(corpus):
        names = random.Random(0).sample(names_in(data / corpus / "test"), 10)
        clips = [path for name in names for path in files(data / corpus / "test", [name])[:5]]
        return gallery_of(folders(data / corpus, names)), clips

    return of


def test_errors_and_names_on_the_four_corpora(data, everyone):
    errors = 0
    for corpus, least_named in (("speechocean", 0.85), ("librispeech", 0.85), ("commands", 0.2), ("studio", 0.2)):
        clips = files(data / corpus / "test")
        first, right, wrong = shares(everyone(corpus), clips)
        assert right >= least_named and wrong <= MOST_MEMBERS_MISNAMED, corpus
        errors += round(len(clips) * (1 - first))
    assert errors <= 123


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("corpus", ["speechocean", "librispeech"])
def test_a_narrower_band_keeps_its_speaker(ten, corpus, channel):
    first, _, wrong = shares(*ten(corpus), CHANNELS[channel])
    assert first >= 45 / 50 and wrong <= MOST_MEMBERS_MISNAMED


@pytest.mark.parametrize("rate", [5000, 6000, 7000, 9000, 11_025, 14_000])
def test_any_band_edge_gives_no_wrong_name_and_more_band_is_no_worse(ten, rate):
    gallery, clips = ten("speechocean")
    first, _, wrong = shares(gallery, clips[::2], sampled_at(rate))
    assert wrong <= MOST_MEMBERS_MISNAMED
    assert rate < 8000 or first >= shares(gallery, clips[::2], sampled_at(8000))[0]


@pytest.mark.parametrize("channel", ["mp3", "telephone"])
def test_a_speaker_enrolled_through_a_channel_does_not_attract_its_other_users(ocean, channel):
    *members, last = names_in(ocean / "enroll")[::16]
    change = CHANNELS[channel]
    gallery = gallery_of(folders(ocean, members))
    gallery.enroll([change(read(path)) for path in files(ocean / "enroll", [last])], last, rate=RATE)
    for heard in (None, change):
        first, _, wrong = shares(gallery, files(ocean / "test", [*members, last]), heard)
        assert first >= 0.9 and wrong <= MOST_MEMBERS_MISNAMED
    assert shares(gallery, files(ocean / "test")[6::24], change)[2] <= MOST_STRANGERS_NAMED


def test_a_speaker_from_another_source_does_not_attract_its_strangers(data, ocean):
    studio = data / "studio"
    actors = names_in(studio / "enroll")
    wrong = []
    for place, actor in list(enumerate(actors))[::3]:
        gallery = gallery_of([studio / "enroll" / actor, *folders(ocean, names_in(ocean / "enroll")[place::14][:9])])
        wrong.append(shares(gallery, files(studio / "test", set(actors) - {actor})[::4])[2])
    assert np.mean(wrong) <= MOST_STRANGERS_NAMED


def test_a_speaker_with_little_speech_does_not_attract_strangers(ocean):
    names = names_in(ocean / "enroll")
    *members, last = names[3::13]
    gallery = gallery_of(folders(ocean, members))
    gallery.enroll(files(ocean / "enroll", [last])[0], last)
    strangers = [files(ocean / "test", [name])[0] for name in names if name not in [*members, last]]
    assert shares(gallery, strangers)[2] <= MOST_STRANGERS_NAMED


def voices_of_meetings(folder):
    """For each excerpt, what each person says while nobody else speaks, with the main speaker first."""
    speaking = {}
    for line in (folder / "reference.rttm").read_text(encoding="utf-8").splitlines():
        _, excerpt, _, start, seconds, _, _, person, *_ = line.split()
        own = speaking.setdefault(excerpt, {}).setdefault(person, np.zeros(len(read(folder / f"{excerpt}.flac")), bool))
        own[round(float(start) * RATE) :][: round(float(seconds) * RATE)] = True
    for excerpt, people in speaking.items():
        undisturbed = np.sum([*people.values()], 0) == 1
        voices = [read(folder / f"{excerpt}.flac")[own & undisturbed] for own in people.values()]
        yield sorted((voice for voice in voices if len(voice) > RATE), key=len, reverse=True)


def test_others_in_the_same_room_are_unknown(data):
    excerpts = [voices for voices in voices_of_meetings(data / "meetings") if len(voices) > 1]
    accepted = [answer for main, *others in excerpts for answer in named(alone(main), others)]
    assert len(accepted) >= 7 and np.mean(accepted) <= MOST_STRANGERS_NAMED


def test_long_clips_of_strangers_are_unknown(data, ocean):
    names = names_in(ocean / "enroll")
    gallery = gallery_of(folders(ocean, names[::2]))
    recordings = [files(ocean / "test", [name]) + files(ocean / "enroll", [name]) for name in names[1::4]]
    assert np.mean(named(gallery, [joined(own, 60) for own in recordings])) <= MOST_STRANGERS_NAMED
    assert np.mean(named(gallery, [joined(files(ocean / "test", [name]), 60) for name in names[::12]])) >= 0.9


def test_long_clips_of_strangers_are_unknown_to_one_speaker_of_single_words(data):
    words = data / "commands"
    clips = {name: joined(files(words / "test", [name]), 30) for name in names_in(words / "test")}
    accepted = []
    for member in list(clips)[::5]:
        accepted += named(alone(words / "enroll" / member), [clip for name, clip in clips.items() if name != member])
    assert np.mean(accepted) <= MOST_STRANGERS_NAMED


def test_the_room_tone_of_a_speakers_own_files_gets_no_name(ocean, ten):
    gallery, _ = ten("speechocean")
    lead_ins = [
        np.concatenate([read(path)[: RATE // 4] for path in files(ocean / "enroll", [speaker.name])])
        for speaker in gallery.list()
    ]
    assert not any(named(gallery, lead_ins))


def test_music_before_the_speech_changes_nothing(ten):
    gallery, clips = ten("speechocean")
    for seed, clip in enumerate(clips[::10]):
        plain = gallery.identify(clip)
        after_music = gallery.identify(np.concatenate([music(seed) / 2, read(clip)]), rate=RATE)
        assert after_music.speaker == plain.speaker and after_music.candidates[0].speaker == clip.parent.name


def test_a_few_recordings_in_a_new_condition_count_beside_an_hour_of_old_ones(data, ocean):
    def by_the_boiler(samples):
        boiler = np.resize(read(data / "noise/boiler.flac"), len(samples))
        return samples + boiler * samples.std() / boiler.std()

    speaker, *others = names_in(ocean / "enroll")[5::25]
    recordings = [read(path) for path in files(ocean / "enroll", [speaker])]
    gallery = gallery_of(folders(ocean, others))
    gallery.enroll(np.resize(np.concatenate(recordings), 600 * RATE), speaker, rate=RATE)
    clips = files(ocean / "test", [speaker])
    assert shares(gallery, clips, by_the_boiler)[1] <= 0.5
    gallery.enroll([by_the_boiler(samples) for samples in recordings], speaker, rate=RATE)
    assert shares(gallery, clips, by_the_boiler)[1] >= 5 / 6 and shares(gallery, clips)[0] == 1


def with_noise(samples):
    return samples + 0.1 * samples.std() * np.random.default_rng(0).standard_normal(len(samples))


def with_a_click_and_a_bump(samples):
    quiet = samples / np.abs(samples).max() / 100
    quiet[len(quiet) // 2] = 1
    quiet[4000:5600] += np.sin(np.arange(1600) * 2 * np.pi * 60 / RATE) * np.hanning(1600)
    return quiet


@pytest.mark.parametrize(
    ("change", "least"),
    [
        (CHANNELS["8 kHz"], 0.92),
        (CHANNELS["telephone"], 0.8),
        (with_noise, 0.8),
        (with_a_click_and_a_bump, 0.95),
        (lambda samples: samples / 2 + 0.3, 0.97),
        (lambda samples: np.clip(samples / np.abs(samples).max(), -0.5, 0.5), 0.9),
    ],
    ids=["8 kHz", "telephone", "noise", "click", "offset", "clipped"],
)
def test_changed_recordings_keep_their_speaker_among_many(ocean, everyone, change, least):
    assert shares(everyone("speechocean"), files(ocean / "test")[::6], change)[0] >= least


def test_five_seconds_beside_over_a_minute(data):
    folder = data / "librispeech/test"
    own = {name: files(folder, [name]) for name in names_in(folder)[:4]}
    gallery = Gallery(recipe="classic")
    for place, (name, paths) in enumerate(own.items()):
        gallery.enroll(paths[:8] if place % 2 else read(paths[9])[: 5 * RATE], name, rate=RATE)
    assert shares(gallery, [paths[8] for paths in own.values()])[0] == 1


def test_two_names_for_one_voice_are_reported_and_two_voices_from_one_place_are_not(data, ocean):
    gallery = gallery_of(folders(ocean, ["0001", "0006", "9613"]))
    assert gallery.enroll(ocean / "test/0006", "again").alike == [("0006", "again")]
    for actor in sorted((data / "studio/enroll").iterdir())[:3]:
        assert gallery.enroll(actor, actor.name).alike == []
