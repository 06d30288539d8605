"""Train a model of every speaker in a corpus, and store it as a run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.timing import Stopwatch
from torchvq.corpora.corpus import Recording
from torchvq.experiments import board
from torchvq.experiments.config import Job, cache_of, compose_jobs, data_of, number_of, recipe_of, team_compute_of
from torchvq.experiments.runs import SWEEP, Run, new_folder, sweep_label, write_json
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FrontEnd
from torchvq.gallery import storage
from torchvq.gallery.kept import KeptSpeech, collect
from torchvq.gallery.likeness import shared_recordings
from torchvq.gallery.roster import Roster
from torchvq.output.escaping import for_terminal
from torchvq.output.terminal import duration, note, progress
from torchvq.systems.calibration import threshold


def main(arguments: Sequence[str]) -> None:
    # Every job's settings are checked before the first one starts.
    trainings = [Training(job) for job in compose_jobs("train", arguments, __doc__)]
    team = trainings[0].compute.team
    if team.leads:
        _lead(trainings)
    else:
        for training in trainings:
            training.run(None)
    team.leave()


def _lead(trainings: Sequence["Training"]) -> None:
    with new_folder(trainings[0].job.config["run"]) as folder:
        if len(trainings) == 1:
            trainings[0].run(folder)
            return
        names = [f"{number}_{sweep_label(training.job.swept)}" for number, training in enumerate(trainings)]
        for name, training in zip(names, trainings):
            with new_folder(folder / name) as inner:
                training.run(inner)
        write_json(folder / SWEEP, {"runs": names})


def report_skipped(recordings: Sequence[Recording], kept: KeptSpeech, skipped: Sequence[UnusableAudio]) -> None:
    for error in skipped:
        note(f"skipped {error}")
    if skipped:
        note(f"Skipped {len(skipped)} of {len(recordings)} files.")
    for name in sorted({recording.speaker for recording in recordings} - set(kept.names)):
        note(f"Speaker {name} has no usable recording, and is not enrolled.")


class Training:
    def __init__(self, job: Job) -> None:
        self.job, self.recipe, self.data = job, recipe_of(job.config), data_of(job.config)
        self.compute, self.cache = team_compute_of(job.config), cache_of(job.config)
        self.frontend = FrontEnd(self.recipe.feature, self.compute)
        self.false_accept = number_of(job.config, "false_accept", float)
        threshold(self.false_accept)

    def run(self, folder: Path | None) -> None:
        """Only a team's leader has a folder to write to."""
        team = self.compute.team
        corpus = team.from_leader(lambda: self.data.read().split(self.data.test_share, self.data.seed))
        if not corpus.enroll:
            raise TorchVQError(f"data.root={self.data.root} has test recordings only: add some to enroll")
        stopwatch, skipped = Stopwatch(self.compute.device), list[UnusableAudio]()
        with progress("features", team.share(len(corpus.enroll)).stop, "files") as bar:
            extractor = Extractor(self.frontend, self.data.channel, self.cache, stopwatch, bar.update)
            kept = collect(corpus.enroll, extractor, self.recipe.kept_frames, skipped.append)
        if folder:
            report_skipped(corpus.enroll, kept, skipped)
        if not kept.names:
            raise TorchVQError("no enrollment file is usable: see the causes above")

        curves: list[tuple[int, list[float]]] = []
        with progress("training", team.share(len(kept.names)).stop, "speakers") as bar, stopwatch.stage("training"):

            def observe(speakers: int, losses: list[Tensor]) -> None:
                curves.append((speakers, [float(loss.mean()) for loss in losses]))
                bar.update(speakers)

            roster = Roster.fit(self.recipe, kept, self.compute, self.false_accept, observe)
        curves = [curve for own in team.gather(curves) for curve in own]
        if folder is None:
            return

        for first, second in sorted(shared_recordings(roster)):
            note(f"Speakers {first} and {second} were given the same recording; keep it under one name.")
        run = Run(folder)
        settings = {"codebook": self.recipe.model.size, "data": asdict(self.data), "swept": self.job.swept}
        run.write_config(self.job.config | settings)
        run.write_split(corpus)
        write_json(folder / "training.json", {"seconds": stopwatch.seconds, "skipped": [str(e) for e in skipped]})
        board.write_training(folder, self.recipe, curves, stopwatch.seconds)
        storage.save(roster, run.gallery)  # Last, as it marks the run finished.
        model, feature, seconds = self.recipe.model, self.recipe.feature, sum(stopwatch.seconds.values())
        summary = (
            f"Trained {len(kept.names)} speakers of {self.data.description} in {duration(seconds)}"
            f" ({feature.name}, {model.name} {feature.width} x {model.size}, {self.compute.kernels.name} on"
            f" {self.compute.device}{f', {team.size} processes' * (team.size > 1)}): {folder}"
        )
        print(for_terminal(summary), flush=True)
