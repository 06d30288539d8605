"""Real `torchrun` jobs on loopback, against a single process."""

import os
import socket
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from support import Finished, metrics_of, predictions_of, record
from torchvq.corpora.synthetic import RATE, speak
from torchvq.experiments.runs import find_runs
from torchvq.features import extraction
from torchvq.gallery import store
from torchvq.kernels import Compute

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")

BATCH_BYTES = 1 << 19  # Ten synthetic recordings, so that a few speakers give both processes work.
# `torchvq` with such batches. Rank 1 may fail as it starts on models of size 3.
SCRIPT = """
import os, signal
from torchvq.cli import main as cli
from torchvq.experiments import train
from torchvq.features import extraction

def train_or_fail(system, *rest, original=train.train):
    if os.environ["RANK"] == "1" and system.recipe.model.size == 3:
        {failure}
    return original(system, *rest)

train.train = train_or_fail
extraction.BATCH_BYTES = {batch_bytes}
cli.main()
"""


def torchrun(*arguments, failure="pass"):
    Path("script.py").write_text(SCRIPT.format(failure=failure, batch_bytes=BATCH_BYTES))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    line = [sys.executable, *launch, "script.py", *arguments, "device=cpu"]
    job = subprocess.run(line, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True)
    return Finished(job.returncode, job.stdout, job.stderr)


def contents_of(run):
    return store.read_all(store.run_gallery(Path(run)), Compute.choose("cpu"))


def test_world_size_without_torchrun_is_refused(command, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name in ("train", "evaluate"):
        command(name).refused("WORLD_SIZE=2", "LOCAL_RANK", "torchrun")


def test_two_processes_give_the_results_of_one(command, monkeypatch):
    monkeypatch.setattr(extraction, "BATCH_BYTES", BATCH_BYTES)
    # With one speaker, the second process has neither a batch nor a model.
    sweep = ["--multirun", "recipe=classic", "model=lbg,gmm,voiceprint", "data.speakers=1,5", "codebook=8"]
    command("train", *sweep, "device=cpu", "run=alone").succeeded()
    command("evaluate", "device=cpu", "run=alone").succeeded()
    assert torchrun("train", *sweep, "run=group").succeeded().out.count("Trained") == 6
    assert torchrun("evaluate", "run=group").succeeded().out.count("tested on") == 1
    for alone, group in zip(find_runs("alone")[1], find_runs("group")[1], strict=True):
        ours, theirs = (vars(contents_of(run.folder).enrolled) | {"features_of": 0} for run in (alone, group))
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
        ours, theirs = (predictions_of(run.folder) for run in (alone, group))
        scores = [[float(row.pop("score")) for row in rows] for rows in (ours, theirs)]
        assert ours == theirs and scores[0] == pytest.approx(scores[1], abs=0.01)
        assert metrics_of(group.folder)["min_dcf"] == metrics_of(alone.folder)["min_dcf"]


def test_two_processes_run_the_neural_recipe_and_score_a_degraded_list_as_one_does(command, encoder):
    names = [path.name for path in (record(f"{voice}{take}.wav", voice, take) for voice in (7, 8) for take in (0, 1))]
    Path("list").write_text("".join(f"{int(a[0] == b[0])} {a} {b}\n" for a, b in permutations(names, 2)))
    for launch, run in ((command, "alone"), (torchrun, "group")):
        launch("train", "recipe=neural", "data.speakers=3", "cache.gigabytes=0", f"run={run}").succeeded()
        launch("evaluate", "trials=list", "degrade=room", "cache.gigabytes=0", f"run={run}").succeeded()
    torch.testing.assert_close(*(contents_of(run).enrolled.stacked for run in ("alone", "group")), rtol=0, atol=0.01)
    ours, theirs = (np.loadtxt(Path(run, "scores.txt"), usecols=2) for run in ("alone", "group"))
    assert ours == pytest.approx(theirs, abs=0.01) and metrics_of("group")["processes"] == 2


def test_a_speaker_with_far_more_speech_than_is_kept_gets_the_same_sample(command, monkeypatch):
    monkeypatch.setattr(extraction, "BATCH_BYTES", BATCH_BYTES)
    Path("voices/one").mkdir(parents=True)
    for take in range(60):
        soundfile.write(f"voices/one/{take}.wav", speak(0, 0, take, 3.0), RATE)
    settings = ["data=folder", "data.root=voices", "kept_seconds=5", "codebook=8"]
    command("train", *settings, "device=cpu", "run=alone").succeeded()
    torchrun("train", *settings, "run=group").succeeded()
    alone, group = (contents_of(run).speakers.features.streams["frames"] for run in ("alone", "group"))
    assert torch.equal(alone.offsets, group.offsets)


@pytest.mark.parametrize(
    ("failure", "shown"),
    [("raise MemoryError('no room')", "no room"), ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL")],
)
def test_a_failed_process_ends_the_job_and_leaves_nothing_partial(command, failure, shown):
    job = torchrun("train", "--multirun", "codebook=2,3", "data.speakers=2", failure=failure)
    assert job.status and shown in job.err
    (sweep,) = Path("runs").iterdir()
    assert [run.folder.name for run in find_runs(str(sweep))[1]] == ["0_codebook=2"]
    command("evaluate").refused("no finished run")
