"""The built package works away from the checkout."""

import json
import os
import subprocess
import sys

from support import ROOT, record_speakers


def test_the_commands_run_from_an_installed_wheel(tmp_path):
    def output(*line, **environment):
        return subprocess.check_output(line, cwd=tmp_path, env=os.environ | environment, text=True)

    # Dependencies come from this environment, so nothing is downloaded.
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    site = tmp_path / "site"
    output(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", ROOT)
    output(*pip, "install", "--no-index", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    assert str(site) in output(sys.executable, "-c", "import torchvq; print(torchvq.__file__)", PYTHONPATH=str(site))

    def torchvq(line):
        return output(sys.executable, site / "bin/torchvq", *line.split(), PYTHONPATH=str(site))

    record_speakers(tmp_path / "people", ["al", "bo"], range(2))
    torchvq("train data.speakers=2 codebook=4")
    assert " of 6" in torchvq("evaluate")
    torchvq("enroll voices.safetensors people")
    assert json.loads(torchvq("identify voices.safetensors people/bo/0.wav --json"))["speaker"] == "bo"
