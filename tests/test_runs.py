"""Training and evaluation, through their commands."""

import subprocess
import sys
from pathlib import Path

import pytest
import scipy.stats
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import ROOT, metrics_of, predictions_of, record_speakers
from torchvq.experiments.jobs import Jobs
from torchvq.experiments.schema import recipe_of
from torchvq.experiments.train import TrainSettings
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
        ("train codebook=abc", "codebook=abc is not valid: use a whole number"),
        ("train codebook=0", "codebook=0"),
        ("train codebook=1.5", "codebook=1.5"),
        ("train codebook=16,32", "--multirun"),
        ("train -m codebook=16,-1", "codebook=-1"),
        ("train feature=plp", "mfcc_minus_lpc"),
        ("train feature.width=19", "filters"),
        ("train model=svm", "kmeans"),
        ("train model=kmeans model.start=best", "random"),
        ("train codbook=4", "codbook"),
        ("train recipe=fast", "classic"),
        ("train objective=speed", "accuracy"),
        ("train hydra/launcher=joblib", "--multirun"),
        ("train -m hydra/launcher=absent", "basic"),
        ("train model=3", "kmeans"),
        ("train data.download=maybe", "true or false"),
        ("evaluate -m false_accept=0.1,7", "false_accept=7"),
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


def recipe_from(*overrides):
    (config,) = Jobs("train", TrainSettings(), overrides, multirun=False).configs
    return recipe_of(config)


def test_every_registered_recipe_and_model_is_a_config_group():
    for name, recipe in RECIPES.items():
        assert recipe_from(f"recipe={name}") == recipe
    for name, trainer in TRAINERS.items():
        assert recipe_from(f"model={name}").model == trainer()


def test_a_recipe_sets_its_own_values_for_a_feature_and_a_typed_key_wins():
    recipe = recipe_from("recipe=classic", "feature=lpc", "feature.width=9", "calibration.cohort=2", "seed=4")
    assert (recipe.feature.name, recipe.feature.sample_rate, recipe.feature.width) == ("lpc", 16000, 9)
    assert (recipe.calibration.cohort, recipe.model.name, recipe.model.seed) == (2, "voiceprint", 4)
    assert recipe_from("feature=lpc").feature.sample_rate == 8000


def test_a_run_records_what_best_stood_for(command):
    command("train", "recipe=best", "codebook=8", "data.speakers=2", "run=run").succeeded()
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["recipe"], config["ubm"], config["feature"]["name"]) == ("classic", "librispeech", "wideband")


def test_cfg_prints_every_job_and_trains_nothing(command):
    printed = command("train", "--cfg", "job", "-m", "model=gmm,hmm").succeeded().out
    assert [config["model"]["name"] for config in yaml.safe_load_all(printed)] == ["gmm", "hmm"]
    assert not Path("runs").exists()


def test_the_joblib_launcher_runs_a_sweep(tmp_path, command):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    sweep = ["--multirun", "codebook=2,4", "data.speakers=3", "objective=accuracy"]
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    subprocess.run([sys.executable, ROOT / "train.py", *sweep, *launcher, "run=é (1)"], cwd=tmp_path, check=True)
    command("train", *sweep, "run=basic").succeeded()
    for job in ("0_codebook=2", "1_codebook=4"):
        assert predictions_of(Path("é (1)", job)) == predictions_of(Path("basic", job))
    table = command("evaluate", "run=é (1)", "-m", "strangers=0,1").succeeded().out
    assert (table.count(" of 9"), table.count(" of 6")) == (2, 2)


def test_a_failed_job_ends_its_sweep_in_one_line(command):
    for name in ("b", "c"):
        record_speakers(name, ["al", "bo"], range(3))
    command("train", "-m", "data=folder", "data.root=b,absent,c", "codebook=2", "run=sweep").refused("absent")
    assert [path.name for path in Path("sweep").glob("*/")] == ["0_data.root=b"]
    assert " of 2" in command("evaluate", "run=sweep").succeeded().out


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
