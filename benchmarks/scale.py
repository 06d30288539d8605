"""Time and memory as the gallery grows. Past 630, speakers are shifted copies of the synthetic ones."""

import time
from functools import partial

import torch
from harness import extra_memory, fastest

from torchvq.audio import Samples, load
from torchvq.core.ragged import Ragged
from torchvq.corpora import DataSettings
from torchvq.corpora.synthetic import RATE, speak
from torchvq.features.extraction import Extractor
from torchvq.features.streams import FRAMES, Features
from torchvq.kernels import Compute
from torchvq.systems.enrollment import EnrollmentFeatures, read_speakers, train
from torchvq.systems.recipe import RECIPES


def grown(system, kept, count):
    which = torch.arange(count) % len(kept.names)
    frames = Ragged.concatenate([kept.features[FRAMES].joined.select(part) for part in which.split(len(kept.names))])
    for own in list(frames)[len(kept.names) :]:
        own += 0.3 * torch.randn(own.shape[1])
    features = system.keep(Features.of({FRAMES: frames}, kept.features.group_seconds[which]))
    return EnrollmentFeatures([f"{speaker:06}" for speaker in range(count)], features, torch.arange(count))


def measure(table, name, counts):
    recipe, compute, corpus = RECIPES[name], Compute.choose(table.device), DataSettings(speakers=630).read()
    system, plain = recipe.build(compute), recipe.build(compute._replace(backend="torch"))
    kept, _ = read_speakers(corpus.enroll, Extractor(system))
    query = system.extract([torch.from_numpy(load(Samples(speak(0, 0, 9, 8.0), RATE), system.sample_rate).samples)])
    least = grown(system, kept, counts[0])
    start = time.perf_counter()
    train(plain, least)
    plain_training = (time.perf_counter() - start) / counts[0]  # For each speaker: it is too slow to run on more.
    for count in counts:
        speakers, made, shape = grown(system, kept, count), [], f"{count:,} speakers, recipe={name}"
        start = time.perf_counter()
        memory = extra_memory(lambda into=made, own=speakers: into.append(train(system, own)), table.device)
        seconds = time.perf_counter() - start
        table.add("train and calibrate", shape, seconds, {}, memory=memory, reference=count * plain_training)
        target = ("5 ms" if table.device.type == "cuda" else "0.5 s") if count == 100_000 else ""
        plain_query = fastest(partial(plain.scorer(made[0]).score, query), table.device)[1]
        for work, top in (("one 8 s query", 3), ("one 8 s query, exhaustive", None)):
            ask = partial(system.scorer(made[0]).score, query, top)
            seconds, memory = fastest(ask, table.device)[1], extra_memory(ask, table.device)
            table.add(work, shape, seconds, {}, target if top else "", memory, reference=plain_query)


def run(table, data):
    measure(table, "paper", (630, 6300, 100_000))
    measure(table, "classic", (630, 6300))
