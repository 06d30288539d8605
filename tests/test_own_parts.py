"""A feature, model or encoder from a user's own module."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT, metrics_of, record
from torchvq import Gallery, TorchVQError
from torchvq.core import targets
from torchvq.features.base import FeatureSettings

MODELS = """
from dataclasses import dataclass
from torchvq.features.base import FeatureSettings
from torchvq.models.vq.codebooks import LBG

@dataclass(frozen=True)
class Deaf(LBG):
    gain: float = 1

    def fit(self, speech, *rest):
        return super().fit(speech.with_rows(self.gain * speech.recordings.rows), *rest)

@dataclass(frozen=True)
class Unfinished(FeatureSettings):
    name: str = "unfinished"
"""


def forget():
    """As in a new process."""
    for name in ("examples", "examples.mine", "own"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def own_modules(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples", "examples")
    Path("own.py").write_text(MODELS)
    yield
    forget()


@pytest.mark.parametrize(("example", "name"), [(0, "spectrum"), (1, "mean_cepstrum")])
def test_the_example_runs_as_it_says_and_is_never_imported_unasked(command, example, name):
    lines = re.findall(r"python (\w+)\.py (.*)", Path("examples/mine.py").read_text())
    train, evaluate = ([script, *settings.split()] for script, settings in lines[2 * example : 2 * example + 2])
    command(*train, "data.speakers=8", "run=run").succeeded()
    forget()
    command("evaluate", "run=run").refused("module=examples.mine")
    with pytest.raises(TorchVQError, match=r"examples\.mine"):
        Gallery("run").list()
    assert "examples.mine" not in sys.modules
    command(*evaluate, "run=run").succeeded()
    assert metrics_of("run")["feature"] == name and metrics_of("run")["accuracy"] > 0.5
    assert Gallery("run").identify(record("probe.wav", 3, 50)).candidates[0].speaker == "synthetic-0003"


def test_an_own_model_is_swept_by_its_own_setting(command):
    command("train", "-m", "+model._target_=own.Deaf", "model.gain=1,0", "data.speakers=6", "run=sweep").succeeded()
    forget()
    command("evaluate", "run=sweep", "module=[own]").succeeded()
    assert metrics_of("sweep/0_model.gain=1")["accuracy"] > 0.8 > 0.4 > metrics_of("sweep/1_model.gain=0")["accuracy"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("feature._target_=absent.Mine", "no module absent"),
        ("feature._target_=own", "MODULE.CLASS"),
        ("feature._target_=own.Deaf", "subclass of FeatureSettings"),
        ("feature._target_=own.Unfinished", "method build"),
        ("encoder._target_=examples.mine.MeanCepstrum", "recipe=neural"),
    ],
)
def test_a_wrong_target_gets_one_line(command, setting, named):
    command("train", setting).refused(named)


@pytest.mark.parametrize("target", ["os.getcwd", "pathlib.Path", "own.Unfinished"])
def test_a_stored_name_reaches_only_loaded_settings_classes(target):
    with pytest.raises(targets.ModuleNotNamed):
        targets.loaded_settings(target, FeatureSettings)
    assert "own" not in sys.modules
