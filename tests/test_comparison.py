"""Evaluations under several conditions, and of several runs."""

import csv
import statistics
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import metrics_of, predictions_of, record_speakers
from torchvq.experiments.evaluations import unique_label
from torchvq.output.tables import as_latex


def rows_of(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_sweep_of_noise_keeps_every_evaluation_and_draws_its_curve(command):
    command("train", "data.speakers=8", "codebook=16", "run=run").succeeded()
    out = command("evaluate", "run=run", "-m", "degrade=none,noise", "degrade.snr=60,-5").succeeded().out
    clean, quiet, loud = (
        metrics_of(f"run/evaluations/{name}")
        for name in ("default", "degrade=noise,degrade.snr=60", "degrade=noise,degrade.snr=-5")
    )
    assert clean["accuracy"] == quiet["accuracy"] > loud["accuracy"] + 0.3 and metrics_of("run") == loud
    assert predictions_of("run") == predictions_of("run/evaluations/degrade=noise,degrade.snr=-5")
    assert out.count(" of 24") == 3
    assert [float(row["eer"]) for row in rows_of("run/results.csv")] == [own["eer"] for own in (clean, quiet, loud)]
    curve = EventAccumulator("run/curves/degrade=noise").Reload().Scalars("synthetic_by_snr/accuracy")
    assert [point.step for point in curve] == [-5, 60] and curve[0].value == pytest.approx(loud["accuracy"])
    assert all(Path("run", name).read_bytes().startswith(b"%PDF") for name in ("det_curves.pdf", "eer_by_snr.pdf"))


def test_seeds_are_averaged_and_every_pair_of_runs_is_tested(command):
    sweep = ["model=kmeans", "model.start=random", "codebook=2", "data.speakers=12"]
    command("train", "-m", *sweep, "seed=0,1", "run=sweep").succeeded()
    command("train", *sweep, "codebook=32", "run=large").succeeded()
    assert "±" in command("evaluate", "run=sweep").succeeded().out
    rates = [metrics_of(run)["eer"] for run in ("sweep/0_seed=0", "sweep/1_seed=1")]
    (row,) = rows_of("sweep/seeds.csv")
    assert (float(row["eer_mean"]), float(row["eer_deviation"])) == (statistics.mean(rates), statistics.stdev(rates))
    assert r"$\pm$" in Path("sweep/seeds.tex").read_text() and r"\%" in Path("sweep/results.tex").read_text()

    assert "McNemar" in command("evaluate", "run=large", "against=sweep/0_seed=0").succeeded().out
    answers = [(a["correct"], b["correct"]) for a, b in zip(*map(predictions_of, ("large", "sweep/0_seed=0")))]
    wins, losses = answers.count(("1", "0")), answers.count(("0", "1"))
    (row,) = rows_of("large/mcnemar.csv")
    assert (int(row["only first right"]), int(row["only second right"])) == (wins, losses) and wins > losses
    assert float(row["p"]) == pytest.approx(scipy.stats.binomtest(wins, wins + losses).pvalue)


def test_runs_on_other_trials_get_no_test(command):
    for seed in (0, 1):
        command("train", "data.speakers=2", "codebook=2", f"data.seed={seed}", f"run={seed}").succeeded()
    assert "no McNemar's test" in command("evaluate", "run=0", "against=1").succeeded().err
    command("evaluate", "run=0", "against=./0").refused("against=./0")


def test_the_score_matrix_has_its_labels_and_gives_the_predictions(command):
    record_speakers("voices/enroll", ["al", "bo"], range(2))
    record_speakers("voices/test", ["al", "bo", "zoë"], [2])
    Path("voices/test/al/broken.wav").write_text("no audio")
    command("train", "data=folder", "data.root=voices", "codebook=8", "run=run").succeeded()
    command("evaluate", "run=run", "save_scores=true").succeeded()
    saved, rows = np.load("run/scores.npz"), predictions_of("run")
    assert saved["probes"].tolist() == [row["file"] for row in rows] and saved["truth"].tolist() == [0, 0, 1, -1]
    assert saved["probe_speakers"].tolist() == ["al", "al", "bo", "zoë"] and np.isnan(saved["scores"][1]).all()
    for scores, row in zip(saved["scores"], rows):
        if not row["error"]:
            assert saved["speakers"][scores.argmax()] == row["predicted"]
            assert scores.max() == pytest.approx(float(row["score"]), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("degrade.snr=5", "add degrade=noise"),
        ("degrade=noise degrade.rt60=1", "add degrade=room"),
        ("degrade=echo", "room"),
        ("degrade=noise degrade.snr=nan", "degrade.snr"),
        ("degrade=band degrade.low=4000", "degrade.high"),
        ("trials=list strangers=2", "strangers"),
    ],
)
def test_a_wrong_condition_gets_one_line(command, arguments, named):
    command("evaluate", *arguments.split()).refused(named)


def test_conditions_that_a_folders_name_cannot_hold_stay_apart():
    paths = ["/a/test", "/b/test", "/b/te st", "/b/te_st", "/" + "x" * 300, "/" + "x" * 301]
    labels = {unique_label({"data.root": path}) for path in paths}
    assert len(labels) == len(paths) and not any("/" in label or len(label) > 255 for label in labels)


def test_text_stays_text_in_latex():
    row = as_latex(["a"], [[r"[1] \input{x} 5% & $_#^~"]]).splitlines()[4]
    assert row == r"{[}1{]} \textbackslash{}input\{x\} 5\% \& \$\_\#\textasciicircum{}\textasciitilde{} \\"


def test_settings_come_before_measures_and_a_threshold_gets_no_test(command):
    command("train", "data.speakers=3", "codebook=4", "run=run").succeeded()
    out = command("evaluate", "run=run", "-m", "degrade=band,room", "false_accept=0.01,0.1").succeeded().out
    assert out.index("degrade.rt60") < out.index("accuracy")
    assert len(rows_of("run/mcnemar.csv")) == 4


def test_speech_that_noise_hides_counts_against_the_eer(command, tiny_encoder):
    command("train", "recipe=neural", "data.speakers=3", "run=run").succeeded()
    finished = command("evaluate", "run=run", "degrade=noise", "degrade.snr=-60").succeeded()
    assert "no speech is found in 9 of the recordings" in finished.err and "check the recording" not in finished.err
    assert (metrics_of("run")["eer"], metrics_of("run")["min_dcf"]) == (0.5, 1)
