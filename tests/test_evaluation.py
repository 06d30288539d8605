"""Detection measures, and evaluation with strangers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import metrics_of, predictions_of, random, record_speakers
from torchvq import Gallery
from torchvq.evaluation.metrics import Detection
from torchvq.systems.calibration import threshold


@pytest.mark.parametrize("gap", [-50, 0, 1, 4, 50])
@pytest.mark.parametrize("step", [1e-6, 1], ids=["distinct", "tied"])
def test_eer_and_min_dcf_agree_with_scikit_learn(gap, step):
    true = torch.eye(20, dtype=torch.bool).repeat(50, 1)
    scores, detection = (random(0, 1000, 20) / step).round() * step + gap * true, Detection()
    for part in zip(scores.split(300), true.split(300)):
        detection.add(*part)
    accepts, hits, _ = roc_curve(true.flatten(), scores.flatten(), drop_intermediate=False)
    assert detection.equal_error_rate() == pytest.approx(np.interp(0, accepts + hits - 1, accepts), abs=1e-3)
    assert detection.min_dcf() == pytest.approx((0.01 * (1 - hits) + 0.99 * accepts).min() / 0.01, abs=5e-3)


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
    assert len(Gallery("run/gallery.safetensors").list()) == 8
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


def test_one_speaker_has_no_false_claims_to_measure(command):
    command("train", "data.speakers=1", "codebook=4", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["eer"] is metrics_of("run")["strangers_named"] is None


def test_a_run_with_no_test_files_is_refused(command):
    record_speakers("voices", ["al", "bo"], [0])
    command("train", "data=folder", "data.root=voices", "codebook=4").succeeded()
    command("evaluate").refused("nothing to evaluate", "data.root=PATH")
