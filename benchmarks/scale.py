"""Time and memory as the gallery grows. Past 630, speakers are shifted copies of the synthetic ones."""

import time
from functools import partial

import torch
from harness import extra_memory, fastest

from torchvq.core.ragged import Ragged, Speech, offsets_of
from torchvq.corpora import DataSettings
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FrontEnd
from torchvq.gallery.kept import KeptSpeech, collect
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute
from torchvq.systems.recipe import RECIPES


def grown(kept, count):
    which = torch.arange(count) % len(kept.names)
    frames = Ragged.concatenate([kept.speech.joined.select(part) for part in which.split(len(kept.names))])
    for own in list(frames)[len(kept.names) :]:
        own += 0.3 * torch.randn(own.shape[1])
    speech = Speech(frames, offsets_of([1] * count))
    return KeptSpeech([f"{speaker:06}" for speaker in range(count)], speech, torch.arange(count), frames.lengths)


def measure(table, name, counts):
    recipe, compute, corpus = RECIPES[name], Compute.choose(table.device), DataSettings(speakers=630).read()
    extractor = Extractor(FrontEnd(recipe.feature, compute))
    kept = collect(corpus.enroll, extractor, recipe.kept_frames, print)
    frames = next(extractor.batches([[recording.source for recording in corpus.test[:3]]]))[1].frames.rows
    query = Speech.ungrouped(Ragged.pack([frames[: round(8 * recipe.feature.frames_per_second)]]))
    plain, least = compute._replace(backend="torch"), grown(kept, counts[0])
    start = time.perf_counter()
    Roster.fit(recipe, least, plain, 0.05)
    plain_training = (time.perf_counter() - start) / counts[0]  # For each speaker: it is too slow to run on more.
    for count in counts:
        speakers, made, shape = grown(kept, count), [], f"{count:,} speakers, recipe={name}"
        start = time.perf_counter()
        memory = extra_memory(
            lambda into=made, own=speakers: into.append(Roster.fit(recipe, own, compute, 0.05)), table.device
        )
        seconds = time.perf_counter() - start
        table.add("train and calibrate", shape, seconds, {}, memory=memory, reference=count * plain_training)
        target = ("5 ms" if table.device.type == "cuda" else "0.5 s") if count == 100_000 else ""
        plain_query = fastest(partial(made[0].score, query, plain), table.device)[1]
        for work, top in (("one 8 s query", 3), ("one 8 s query, exhaustive", None)):
            ask = partial(made[0].score, query, compute, top)
            seconds, memory = fastest(ask, table.device)[1], extra_memory(ask, table.device)
            table.add(work, shape, seconds, {}, target if top else "", memory, reference=plain_query)


def run(table, data):
    measure(table, "paper", (630, 6300, 100_000))
    measure(table, "best", (630, 6300))
