"""Detection measures, and evaluation with strangers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import metrics_of, predictions_of, random, record_speakers
from torchvq import Gallery
from torchvq.evaluation import detection
from torchvq.evaluation.detection import Detection
from torchvq.systems.calibration import threshold


def scikit_learn_summary(is_target, scores):
    accepts, hits, _ = roc_curve(is_target, scores, drop_intermediate=False)
    return {
        "eer": np.interp(0, accepts + hits - 1, accepts),
        "min_dcf": (0.01 * (1 - hits) + 0.99 * accepts).min() / 0.01,
    }


def detection_of(scores, is_target, part_size):
    whole = Detection()
    for part in zip(scores.split(part_size), is_target.split(part_size)):
        own = Detection()
        own.add(*part)
        whole.merge(own)
    return whole


@pytest.mark.parametrize("gap", [-50, 0, 1, 4, 50])
@pytest.mark.parametrize("step", [1e-6, 1], ids=["distinct", "tied"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-20, 0), (1e6, -1e8)])
def test_eer_and_min_dcf_equal_scikit_learns_for_any_range(gap, step, scale, shift):
    is_target = torch.eye(20, dtype=torch.bool).repeat(50, 1)
    scores = ((random(0, 1000, 20) / step).round() * step + gap * is_target) * scale + shift
    found = detection_of(scores, is_target, 300).summary()
    assert found == pytest.approx(scikit_learn_summary(is_target.flatten(), scores.flatten()), abs=1e-12)


def test_past_the_bound_on_memory_the_measures_stay_close(monkeypatch):
    monkeypatch.setattr(detection, "MOST_IMPOSTOR_SCORES", 20_000)
    is_target = torch.eye(200, dtype=torch.bool).repeat(10, 1)
    scores = random(0, 2000, 200) + 3 * is_target
    found = detection_of(scores, is_target, 300)
    assert sum(map(len, found.impostors)) <= 20_000
    assert found.summary() == pytest.approx(scikit_learn_summary(is_target.flatten(), scores.flatten()), rel=0.02)


@pytest.mark.parametrize("recipe", ["paper", "best"])
def test_strangers_are_held_out_and_counted_at_the_chosen_rate(command, recipe):
    command("train", f"recipe={recipe}", "data.speakers=8", "codebook=16", "false_accept=0.3", "run=run").succeeded()
    for settings, rate in (([], 0.3), (["false_accept=1"], 1)):
        table = command("evaluate", "run=run", "strangers=3", *settings).succeeded().out
        metrics, rows = metrics_of("run"), predictions_of("run")
        assert [metrics[key] for key in ("speakers", "trials", "stranger_trials", "false_accept")] == [5, 15, 9, rate]
        named = [row["correct"] for row in rows if float(row["score"]) >= threshold(rate)]
        assert metrics["named_right"] == named.count("1") / 15 and metrics["strangers_named"] == named.count("") / 9
        assert metrics["named_wrong"] == named.count("0") / 15
    assert metrics["strangers_named"] == 1 and metrics["named_right"] == metrics["accuracy"] > 0.7
    assert "strangers named" in table and max(map(len, table.splitlines())) < 100
    assert EventAccumulator("run").Reload().Images("synthetic_detection/det") and Path("run/det.png").exists()
    assert len(Gallery("run/gallery.db").list()) == 8
    command("evaluate", "run=run", "strangers=8").refused("strangers=8", "0 to 7")
    command("evaluate", "run=run", "false_accept=0").refused("false_accept=0")


@pytest.mark.parametrize(
    "settings",
    ["recipe=best model=gmm", "recipe=best feature=mfcc", "recipe=best feature.sample_rate=8000", "feature=wideband"],
)
def test_the_parts_of_the_recipes_mix(command, settings):
    command("train", *settings.split(), "data.speakers=8", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["accuracy"] > 0.5 and metrics_of("run")["eer"] < 0.4


def test_one_speaker_has_no_accuracy_and_no_false_claims_to_measure(command):
    command("train", "data.speakers=1", "codebook=4", "run=run").succeeded()
    done = command("evaluate", "run=run").succeeded()
    assert "only speaker" in done.err and "%" not in done.out
    assert {metrics_of("run")[key] for key in ("accuracy", "correct", "top5", "eer", "strangers_named")} == {None}
    assert "result/accuracy" not in EventAccumulator("run").Reload().Tags()["scalars"]
    command("study", "classifiers", "data.speakers=1").refused("only speaker")


def test_a_run_with_no_test_files_is_refused(command):
    record_speakers("voices", ["al", "bo"], [0])
    command("train", "data=folder", "data.root=voices", "codebook=4").succeeded()
    command("evaluate").refused("nothing to evaluate", "data.root=PATH")
