"""Training and evaluation, through their commands."""

import subprocess
import sys
from pathlib import Path

import pytest
import scipy.stats
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import ROOT, metrics_of, predictions_of, record_speakers
from torchvq.experiments.config import compose_jobs, recipe_of
from torchvq.models import TRAINERS
from torchvq.systems.recipe import RECIPES


def test_the_scripts_train_and_evaluate(tmp_path):
    for script in (["train.py", "data.speakers=6", "codebook=20"], ["evaluate.py"]):
        out = subprocess.check_output([sys.executable, ROOT / script[0], *script[1:]], cwd=tmp_path, text=True)
        assert "synthetic" in out
    (run,) = (tmp_path / "runs").iterdir()
    metrics, rows = metrics_of(run), predictions_of(run)
    assert (metrics["trials"], metrics["speakers"]) == (18, 6) and metrics["seconds_per_trial"] > 0
    assert metrics["correct"] == sum(row["speaker"] == row["predicted"] for row in rows) >= 14
    assert f"{metrics['correct']} of 18" in out
    interval = scipy.stats.binomtest(metrics["correct"], 18).proportion_ci(method="wilson")
    assert metrics["accuracy_interval"] == pytest.approx(list(interval))


def test_a_sweep_is_one_table_and_one_curve_for_each_feature(command):
    command("train", "--multirun", "feature=mfcc,lpc", "codebook=1,64", "data.speakers=20", "run=sweep").succeeded()
    for _ in range(2):
        table = command("evaluate", "run=sweep").succeeded().out
    assert table.count(" of 60") == 4
    small, large = EventAccumulator("sweep/curves/feature=mfcc").Reload().Scalars("synthetic_by_codebook_size/accuracy")
    assert (small.step, large.step) == (1, 64) and small.value + 0.1 < large.value
    events = EventAccumulator("sweep/1_feature=mfcc,codebook=64").Reload()
    assert len(events.Scalars("result/accuracy")) == 1
    curve = [point.value for point in events.Scalars("synthetic_rank_curve/speaker_among_best_k")]
    assert curve == sorted(curve) and curve[0] == pytest.approx(large.value) and curve[-1] == 1
    losses = events.Scalars("training/mean_squared_distortion")
    assert losses[-1].value < losses[0].value / 2
    assert {"seconds_by_stage/train_training", "seconds_by_stage/evaluate_scoring"} <= set(events.Tags()["scalars"])
    assert events.PluginTagToContent("hparams") and events.PluginTagToContent("text")


def test_the_latest_run_is_evaluated_and_an_old_one_is_never_overwritten(command):
    for size in (4, 5):
        command("train", "data.speakers=2", f"codebook={size}").succeeded()
    assert "12 x 5" in command("evaluate").succeeded().out
    used = min(Path("runs").iterdir())
    command("train", f"run={used}").refused(used, "already in use")
    assert "12 x 4" in command("evaluate", f"run={used}").out


def test_a_run_is_tested_on_its_saved_split_or_on_other_data(command):
    record_speakers("voices", ["al", "bo"], range(7))
    command("train", "data=folder", "data.root=voices", "codebook=16", "run=run").succeeded()
    record_speakers("voices", ["al", "bo"], range(7, 12))
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["trials"] == 4
    command("evaluate", "run=run", "data.join=2").succeeded()
    assert metrics_of("run")["trials"] == metrics_of("run")["correct"] == 2
    record_speakers("later", ["al", "bo", "stranger"], range(20, 23))
    command("evaluate", "run=run", "data=folder", "data.root=later").succeeded()
    assert (metrics_of("run")["trials"], metrics_of("run")["stranger_trials"]) == (6, 3)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train codebook=abc", "codebook=abc"),
        ("train codebook=0", "codebook=0"),
        ("train codebook=1.5", "codebook=1.5"),
        ("train codebook=16,32", "--multirun"),
        ("train -m codebook=16,-1", "codebook=-1"),
        ("train feature=plp", "mfcc_minus_lpc"),
        ("train feature.width=19", "filters"),
        ("train model=svm", "kmeans"),
        ("train model=kmeans model.start=best", "random"),
        ("train codbook=4", "codbook"),
        ("train mfcc", "KEY=VALUE"),
        ("train device=gpu", "device=gpu"),
        ("train device=cuda:99", "device=cpu"),
        ("train backend=jax", "backend=jax"),
        ("train data=folder", "data.root"),
        ("train data.root=.", "data=folder"),
        ("train data=folder data.root=absent", "absent"),
        ("train data=timit data.root=.", "TIMIT"),
        ("evaluate", "train first"),
        ("evaluate run=absent", "absent"),
    ],
)
def test_a_wrong_setting_gets_one_line_and_leaves_no_run(command, arguments, named):
    command(*arguments.split()).refused(named)
    assert not list(Path().glob("runs/*"))


def test_hydra_and_python_have_the_same_defaults():
    for name, recipe in RECIPES.items():
        assert recipe_of(compose_jobs("train", [f"recipe={name}"], "")[0].config) == recipe
    for name, trainer in TRAINERS.items():
        assert recipe_of(compose_jobs("train", [f"model={name}"], "")[0].config).model == trainer()


@pytest.mark.parametrize("feature", ["mfcc", "mfcc_minus_lpc"])
def test_the_papers_system_on_real_speech(command, data, feature):
    command("train", f"feature={feature}", "data=folder", f"data.root={data}/speechocean", "run=run").succeeded()
    named = []
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        for backend in ("auto", "torch"):
            command("evaluate", "run=run", f"device={device}", f"backend={backend}").succeeded()
            named.append([row["predicted"] for row in predictions_of("run")])
    assert metrics_of("run")["accuracy"] >= 0.87 and metrics_of("run")["trials"] == 750
    assert all(names == named[0] for names in named)
