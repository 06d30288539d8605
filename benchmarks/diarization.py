"""Who spoke when. As a program it prints the accuracy, by pyannote.metrics; as a suite of speed.py, time and memory."""

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
import torch
from conversations import RATE, conversation
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate

import torchvq
from torchvq.models.encoder import weights
from torchvq.output.tables import as_markdown

CORPORA = ("speechocean", "librispeech", "studio")
CAST_SIZES = (2, 3, 5)
EXCERPT = Timeline([Segment(0, 30)])
# Overlapped speech is not scored, nor 0.25 s on each side of a boundary.
MEETING_RULES = {"collar": 0.5, "skip_overlap": True}
LEAST_ENROLLED_SECONDS = 7
CHUNK = RATE // 10
HOUR = 3600 * RATE


def annotation(turns):
    result = Annotation()
    for turn in turns:
        if turn.speaker:
            result[Segment(turn.start, turn.end)] = turn.speaker
    return result


def diarize_corpora(data, casts):
    for name in CORPORA:
        metric = DiarizationErrorRate()
        found = []
        for cast, size in itertools.product(casts, CAST_SIZES):
            samples, reference = conversation(data / name, size, cast)
            answer = annotation(torchvq.diarize(samples, rate=RATE))
            metric(reference, answer, uem=reference.get_timeline())
            found.append(f"{len(answer.labels())}/{size}")
        yield [name, f"{abs(metric):.1%}", ", ".join(found)]


def diarize_meetings(data):
    metric = DiarizationErrorRate(**MEETING_RULES)
    found = []
    for name, reference in load_rttm(data / "meetings/reference.rttm").items():
        answer = annotation(torchvq.diarize(data / f"meetings/{name}.flac"))
        metric(reference.support(), answer, uem=EXCERPT)
        found.append(f"{len(answer.labels())}/{len(reference.labels())}")
    return ["meetings", f"{abs(metric):.1%}", ", ".join(found)]


def one_speaker_galleries(data, recipe):
    """Everyone who speaks alone for long enough in an excerpt, enrolled from it."""
    labels = data / "meetings/reference.rttm"
    for excerpt, reference in load_rttm(labels).items():
        for speaker in reference.labels():
            if reference.label_support(speaker).extrude(reference.get_overlap()).duration() >= LEAST_ENROLLED_SECONDS:
                gallery = torchvq.Gallery(recipe=recipe)
                gallery.enroll(data / f"meetings/{excerpt}.flac", speaker, labels=labels)
                yield excerpt, speaker, gallery


def name_in_meetings(data, recipe):
    """Each gallery hears every other excerpt."""
    references = load_rttm(data / "meetings/reference.rttm")
    named = Counter()
    total = Counter()
    for enrolled_from, speaker, gallery in one_speaker_galleries(data, recipe):
        for excerpt in references.keys() - {enrolled_from}:
            reference = references[excerpt].support()
            scored = DiarizationErrorRate().extrude(EXCERPT, reference, **MEETING_RULES)
            own = reference.label_support(speaker)
            speech = reference.get_timeline().support()
            kinds = {
                "own": scored.crop(own),
                "others": scored.crop(speech).extrude(own),
                "none": scored.extrude(speech),
            }
            file = data / f"meetings/{excerpt}.flac"
            for verb, turns in (
                ("timeline", gallery.timeline(file, speaker=speaker)),
                ("listen", gallery.listen(file)),
            ):
                answer = annotation(turns).get_timeline()
                for kind, region in kinds.items():
                    named[verb, kind] += region.crop(answer).duration()
                    total[verb, kind] += region.duration()
    for verb in ("timeline", "listen"):
        yield [recipe, verb, *(f"{named[verb, kind] / total[verb, kind]:.1%}" for kind in ("own", "others", "none"))]


def name_in_conversations(data, recipe, casts):
    """Three of five speakers are enrolled, from other recordings."""
    for name in CORPORA:
        seconds = Counter()
        delays = []
        for cast in casts:
            samples, reference = conversation(data / name, 5, cast)
            members = reference.labels()[:3]
            gallery = torchvq.Gallery(recipe=recipe)
            for member in members:
                gallery.enroll(data / name / "enroll" / member, member)
            answer = annotation(gallery.timeline(samples, rate=RATE))
            for speaker in reference.labels():
                kind = "member" if speaker in members else "stranger"
                given = answer.label_timeline(speaker) if speaker in members else answer.get_timeline()
                seconds[kind, "named"] += reference.label_timeline(speaker).crop(given).duration()
                seconds[kind] += reference.label_duration(speaker)
            delays += listening_delays(gallery, samples)
        shares = (f"{seconds[kind, 'named'] / seconds[kind]:.1%}" for kind in ("member", "stranger"))
        yield [recipe, name, *shares, f"{np.median(delays):.1f} s", f"{max(delays):.1f} s"]


def listening_delays(gallery, samples):
    """For each turn, the seconds of audio between its end and its being given."""
    listener = gallery.listen(rate=RATE)
    ends = range(CHUNK, len(samples), CHUNK)
    return [end / RATE - turn.end for end in ends for turn in listener.push(samples[end - CHUNK : end])]


def write_hours(path, data, hours):
    """Twenty voices. Each repeat starts a little later, so that no two windows are the same."""
    samples = conversation(data / "librispeech", 20).samples
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for repeat in itertools.count():
            file.write(samples[997 * repeat :][: hours * HOUR - file.frames])
            if file.frames >= hours * HOUR:
                return samples


def run(table, data):
    from commands import timed
    from encoder import export

    if not data or not weights.is_installed():
        print("The rows of who spoke when need --data and `torchvq download`.")
        return
    ours = [sys.executable, "-m", "torchvq", "diarize", "--device", table.device]
    peer = [sys.executable, Path(__file__).absolute().with_name("diarization_peer.py")]
    with tempfile.TemporaryDirectory() as folder:
        export(f"{folder}/campplus.onnx")
        samples = write_hours(f"{folder}/hour.flac", data, 1)
        torchvq.diarize(samples[: 10 * RATE], rate=RATE)  # Compiles the kernels.
        theirs, their_memory = timed(folder, [*peer, "hour.flac", "campplus.onnx", torch.get_num_threads()])
        seconds, memory = timed(folder, [*ours, "hour.flac"])
        peers = {f"CAM++ windows in ONNX Runtime, {their_memory / 1e6:,.0f} MB": theirs}
        table.add("diarize", "one hour, 20 voices", seconds, peers, "2x", memory)
        write_hours(f"{folder}/long.flac", data, 10)
        long_seconds, memory = timed(folder, [*ours, "long.flac"])
        table.add("diarize", "ten hours", long_seconds, {}, f"{10 * seconds:.0f} s", memory)
    for recipe in ("neural", "classic"):
        gallery = torchvq.Gallery(recipe=recipe, device=table.device)
        gallery.enroll(data / "speechocean/enroll")
        listening_delays(gallery, samples[: 10 * RATE])
        start = time.process_time()
        listening_delays(gallery, samples[: 300 * RATE])
        table.add("listen, processor time", f"300 s, {recipe}, 125 speakers", time.process_time() - start, {}, "30 s")


def show(header, rows):
    print(as_markdown(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--casts", nargs="+", default=[""], metavar="WORD", help="each word draws other speakers")
    parser.add_argument("--recipes", nargs="*", default=["neural", "classic"], help="for timeline and listen")
    options = parser.parse_args()
    data = options.data
    show(["diarize", "error", "voices found"], [*diarize_corpora(data, options.casts), diarize_meetings(data)])
    show(
        ["recipe", "verb", "own speech named", "others' speech named", "non-speech named"],
        [row for recipe in options.recipes for row in name_in_meetings(data, recipe)],
    )
    show(
        ["recipe", "corpus", "members named right", "strangers named", "listen's median delay", "longest"],
        [row for recipe in options.recipes for row in name_in_conversations(data, recipe, options.casts)],
    )
