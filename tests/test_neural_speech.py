"""The neural recipe, `embed` and `compare`, through what users call."""

import json

import numpy as np
import pytest
import soundfile
import torch
from torch.testing import assert_close

import torchvq
from channels import CHANNELS
from sounds import music
from support import record
from torchvq import Gallery, TorchVQError, UnusableAudio
from torchvq.corpora.synthetic import RATE, speak


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def speakers_of(corpus):
    return sorted(folder.name for folder in (corpus / "test").iterdir())


def gallery_of(corpus, names, gallery=None):
    gallery = gallery or Gallery(recipe="neural")
    for name in names:
        gallery.enroll(corpus / "enroll" / name, name)
    return gallery


def clips_of(corpus, names, each):
    return [path for name in names for path in sorted((corpus / "test" / name).iterdir())[:each]]


def named(gallery, clips):
    return [answer.speaker for answer in gallery.identify_all(clips, rate=RATE)]


def test_embed_takes_one_recording_or_many(tiny_encoder, command):
    paths = [record(f"calls/{voice}.wav", voice, 0) for voice in range(3)]
    one, many = torchvq.embed(paths[1]), torchvq.embed("calls")
    assert one.shape == (192,) and many.shape == (3, 192) and torchvq.embed(paths[:1]).shape == (1, 192)
    assert_close(many[1], one, rtol=0, atol=1e-4)
    assert_close(many.norm(dim=1), torch.ones(3))
    assert_close(torchvq.embed(paths[1].read_bytes()), one, rtol=0, atol=1e-4)

    soundfile.write("calls/noise.wav", np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    with pytest.raises(UnusableAudio, match=r"noise\.wav: holds no speech"):
        torchvq.embed("calls")
    finished = command("embed", "calls", "--out", "calls.npz")
    saved = np.load("calls.npz")
    assert finished.status == 1 and "noise.wav" in finished.err and list(saved["files"]) == list(map(str, paths))
    np.testing.assert_allclose(saved["embeddings"], many, atol=1e-4)
    command("embed", "calls", "--out", paths[0]).refused("--out", ".npz")


def test_compare_is_symmetric_and_its_status_is_its_verdict(tiny_encoder, command):
    first, again, other = record("a.wav", 0, 0, 8), record("b.wav", 0, 1, 6), record("c.wav", 1, 0, 8)
    same = torchvq.compare(first, again)
    assert same.score == pytest.approx(torchvq.compare(again, first).score, abs=1e-3)
    assert same.score > torchvq.compare(first, other).score
    for second in (again, other):
        finished = command("compare", first, second, "--json")
        assert finished.status == (not json.loads(finished.out)["match"]) == (not torchvq.compare(first, second))
    command("compare", first, "missing.wav").refused("missing.wav")


def test_without_the_encoder_each_says_how_to_get_it(command):
    path = record("a.wav", 0, 0)
    command("compare", path, path).refused("torchvq download")
    command("embed", path, "--out", "a.npz").refused("torchvq download")
    with pytest.raises(TorchVQError, match="torchvq download"):
        Gallery(recipe="neural").enroll(speak(0, 0, 0), "a", rate=RATE)


@pytest.mark.parametrize(("backend_name", "least"), [("torch", 0.9999), ("auto", 0.99)])
def test_embeddings_are_the_publishers(data, encoder, backend_name, least):
    reference = json.loads((data / "encoder-reference.json").read_text())
    found = torchvq.embed([data / name for name in reference], backend=backend_name)
    assert torch.cosine_similarity(found, torch.tensor(list(reference.values()))).min() >= least


def test_compare_tells_people_at_one_microphone_apart(data, encoder):
    corpus = data / "studio"
    names = speakers_of(corpus)
    firsts = [[*sorted((corpus / "enroll" / name).iterdir())] for name in names]
    joined = [np.concatenate([read(path) for path in paths[:3]]) for paths in firsts]
    rate = soundfile.info(firsts[0][0]).samplerate
    later = [np.concatenate([read(path) for path in clips_of(corpus, [name], 3)]) for name in names]
    assert sum(bool(torchvq.compare(a, b, rate=rate)) for a, b in zip(joined, later)) >= 9
    assert sum(bool(torchvq.compare(a, b, rate=rate)) for a, b in zip(joined, later[1:] + later[:1])) <= 1


@pytest.mark.parametrize("change", CHANNELS)
def test_changed_audio_keeps_its_name_and_a_narrow_speaker_attracts_nobody(data, encoder, change):
    corpus = data / "speechocean"
    *names, newcomer = speakers_of(corpus)[::12]
    gallery, clips = gallery_of(corpus, names), clips_of(corpus, names, 3)
    files = sorted((corpus / "enroll" / newcomer).iterdir())
    gallery.enroll([CHANNELS[change](read(path)) for path in files], newcomer, rate=RATE)
    found = named(gallery, [CHANNELS[change](read(path)) for path in clips])
    assert sum(name == path.parent.name for name, path in zip(found, clips)) >= 24
    assert all(name in (None, path.parent.name) for name, path in zip(found, clips))


def test_a_speaker_from_another_source_attracts_few_of_its_strangers(data, encoder):
    studio, ocean = data / "studio", data / "speechocean"
    gallery, names, right, attracted = gallery_of(ocean, speakers_of(ocean)[:9]), speakers_of(studio), [], []
    for member in names[::2]:
        clips = clips_of(studio, names, 3)
        for name, path in zip(named(gallery_of(studio, [member], gallery), clips), clips):
            (right if path.parent.name == member else attracted).append(name == member)
        gallery.remove(member)
    assert np.mean(right) >= 0.85 and np.mean(attracted) <= 0.07


def test_long_clips_of_strangers_stay_unknown(data, encoder):
    corpus = data / "commands"
    names = speakers_of(corpus)
    found = named(
        gallery_of(corpus, names[:3]), [np.concatenate([*map(read, clips_of(corpus, [n], 30))]) for n in names]
    )
    assert found[:3] == names[:3] and found[3:].count(None) >= 11


def test_only_speech_counts(data, encoder):
    corpus = data / "speechocean"
    names = speakers_of(corpus)[:2]
    gallery, clip = gallery_of(corpus, names), read(clips_of(corpus, names, 1)[0])
    plain, late = (gallery.identify(x, rate=RATE) for x in (clip, np.concatenate([music(0), clip])))
    assert late.speaker == names[0] and late.candidates[0].score == pytest.approx(plain.candidates[0].score, rel=0.2)
    with pytest.raises(UnusableAudio, match="speech"):
        gallery.enroll(data / "noise/boiler.flac", "boiler")


def test_embed_loses_no_recording_of_a_collection_or_a_batch(tiny_encoder):
    batch = torch.stack([torch.from_numpy(speak(0, voice, 0, 2.0)[:RATE]) for voice in range(3)])
    each = torchvq.embed(list(batch), rate=RATE)
    assert_close(torchvq.embed(dict(enumerate(batch)).values(), rate=RATE), each)
    assert torchvq.embed({"array": batch[0], "sampling_rate": RATE}).shape == (192,)
    with pytest.raises(TorchVQError, match=r"list\(array\)"):
        torchvq.embed(batch, rate=RATE)
    assert_close(torchvq.embed(batch, rate=RATE, channel=2), each[1], rtol=0, atol=1e-4)


def test_long_noise_is_not_called_too_short(tiny_encoder):
    with pytest.raises(UnusableAudio, match="holds no speech"):
        torchvq.compare(np.random.default_rng(0).normal(0, 0.1, 3 * RATE), speak(0, 0, 0), rate=RATE)
