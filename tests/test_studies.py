"""Both studies, through their command."""

import csv
from pathlib import Path

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import metrics_of, record, record_speakers
from torchvq import audio
from torchvq.evaluation.significance import holm, mcnemar
from torchvq.experiments.studies.fusion import PUBLISHED


def results_of(folder):
    with Path(folder, "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def correct_in(results, **wanted):
    (row,) = (row for row in results if all(row[key] == str(value) for key, value in wanted.items()))
    return int(row["correct"])


def test_fusion_decodes_once_and_counts_as_separate_runs_do(command, monkeypatch):
    loaded, load = [], audio.load
    monkeypatch.setattr(audio, "load", lambda source, *more: loaded.append(source) or load(source, *more))
    out = command("study", "fusion", "data.speakers=12", "widths=[2,3]", "sizes=[2,4]").succeeded().out
    assert len(loaded) == len(set(loaded)) == 120
    command("evaluate").refused("train first")
    (folder,) = Path("runs").iterdir()
    results = results_of(folder)
    assert len(results) == 16 and all(row["data"] == "synthetic voices" for row in results)
    for feature, width, size in (("mfcc_minus_lpc", 3, 4), ("mfcc_plus_lpc", 2, 2), ("lpc", 3, 2)):
        settings = (f"feature={feature}", f"feature.width={width}", f"codebook={size}", "data.speakers=12")
        command("train", *settings, f"run={feature}").succeeded()
        command("evaluate", f"run={feature}").succeeded()
        assert correct_in(results, feature=feature, width=width, codebook=size) == metrics_of(feature)["correct"] < 36
    plain, fused = ([int(r["correct"]) for r in results if r["feature"] == name] for name in ("mfcc", "mfcc_minus_lpc"))
    wins, report = sum(b > a for a, b in zip(plain, fused)), (folder / "report.md").read_text()
    assert f"93% of cases. Here it is more accurate in {wins} of 4 cases" in report
    assert "synthetic" in out and "synthetic" in report and "paper's MFCC" not in report
    assert (folder / "accuracy_against_time.png").read_bytes().startswith(b"\x89PNG")
    curve = (
        EventAccumulator(str(folder / "curves/sizes=MFCC,width_2")).Reload().Scalars("synthetic_study_sizes/accuracy")
    )
    assert [(point.step, round(36 * point.value)) for point in curve] == [(2, plain[0]), (4, plain[1])]


def test_the_published_counts_stand_beside_ours_on_timit(command):
    root = Path("$\\x <b>|_é")
    for voice, speaker in enumerate(["FAKS0", "MDAB0"]):
        for take, sentence in enumerate(["SA1", "SX2", "SI3", "SI4", "SI5"]):
            record(root / "TRAIN/DR1" / speaker / f"{sentence}.WAV", voice, take, 1.0, format="WAV")
    command("study", "fusion", "data=timit", f"data.root={root}", "widths=12", "sizes=[16,32]", "run=out").succeeded()
    report = Path("out/report.md").read_text("utf-8")
    assert "| 537 | 534 | 554 | 1.26 s |" in report and "2 speakers and 2 trials" in report and "<b>" not in report


def test_the_published_table_has_the_shares_that_its_paper_states():
    wins = [sum(row[column] > row[0] for row in PUBLISHED.values()) for column in (1, 2)]
    assert [round(100 * count / len(PUBLISHED)) for count in wins] == [42, 92]  # Its text says 93%.
    assert round(630 * 3 * sum(row[3] for row in PUBLISHED.values()) / 3600) == 78


def test_classifiers_across_sizes_rates_and_the_papers_protocol(command):
    settings = ("data.speakers=21", "feature.width=3", "codebook=4")
    out = command("study", "classifiers", *settings, "sizes=[2,4]", "rates=[11000,17000]", "run=out").succeeded().out
    results = results_of("out")
    assert [row["part"] for row in results] == ["sizes"] * 8 + ["today"] + ["rates"] * 8 + ["protocol"] * 4
    assert {(row["speakers"], row["trials"]) for row in results[-4:]} == {("20", "40")}
    assert correct_in(results, line="classic") > 55 and "torchvq download" in out
    assert Path("out/tables.tex").read_text().count("begin{tabular}") == 5
    assert out.count("17,000 Hz, upsampled") == 4 and "11,000 Hz, upsampled" not in out
    assert all(float(row[key]) > 0 for row in results for key in ("training_seconds", "testing_seconds"))
    command("train", *settings, "feature=mfcc", "feature.sample_rate=11000", "model=hmm", "run=hmm").succeeded()
    command("evaluate", "run=hmm").succeeded()
    assert correct_in(results, line="mixture HMM", sample_rate=11000) == metrics_of("hmm")["correct"] < 63
    curve = EventAccumulator("out/curves/rates=GMM").Reload().Scalars("synthetic_study_rates/accuracy")
    assert [point.step for point in curve] == [11000, 17000]


def test_a_small_corpus_with_unusable_files(command):
    record_speakers("voices/enroll", ["al", "bo"], range(2))
    record_speakers("voices/test", ["al", "bo"], [2])
    for side in ("enroll", "test"):
        Path("voices", side, "al/broken.wav").write_text(side)
    done = command("study", "classifiers", "data=folder", "data.root=voices", "sizes=4", "rates=11000", "run=out")
    assert done.succeeded().err.count("broken.wav") == 2 and "too few such speakers" in " ".join(done.out.split())
    assert {(row["trials"], row["unusable_trials"]) for row in results_of("out")} == {("3", "1")}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "fusion or classifiers"),
        ("tables", "tables"),
        ("fusion sizes=[24]", "powers of two"),
        ("fusion sizes=[]", "sizes"),
        ("fusion sizes=[1099511627776]", "sizes"),
        ("fusion widths=[a]", "widths"),
        ("fusion widths=[30]", "filters"),
        ("fusion codebook=16", "sizes="),
        ("fusion model=gmm", "model"),
        ("classifiers rates=[5]", "rates=5"),
        ("classifiers model.states=3", "hmm.states"),
        ("classifiers hmm.states=0", "states=0"),
        ("classifiers data=folder data.root=absent", "absent"),
    ],
)
def test_a_wrong_setting_gets_one_line_and_leaves_no_folder(command, arguments, named):
    command("study", *arguments.split()).refused(named)
    assert not list(Path().glob("runs/*"))


@given(st.integers(0, 3000), st.integers(0, 40), st.integers(0, 5))
def test_mcnemar_is_the_exact_binomial_test(wins, extra, ties):
    losses = wins + extra + 1
    first, second = [True] * wins + [False] * losses + [True] * ties, [False] * wins + [True] * (losses + ties)
    assert mcnemar(first, second) == mcnemar(second, first) and mcnemar(first, first) == 1
    assert mcnemar(first, second) == pytest.approx(scipy.stats.binomtest(wins, wins + losses).pvalue)


def test_holms_correction_stops_at_its_first_failure():
    assert holm([0.04, 0.01, 0.03, 0.005]) == [False, True, False, True]
    assert holm([0.04, 0.02]) == [True, True]
