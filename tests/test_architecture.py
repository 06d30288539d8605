"""Imports go one way, and the examples of `docs/architecture.md` work as written."""

import ast
import json
import re
import shutil
import subprocess
import sys

from support import ROOT

LAYERS = [
    ["core"],
    ["kernels", "audio"],
    ["corpora", "models", "features"],
    ["systems"],
    ["gallery", "diarization", "evaluation"],
    ["output"],
    ["cli", "experiments"],
]
LEVELS = {package: level for level, packages in enumerate(LAYERS) for package in packages}
APART = {("features", "models"), ("corpora", "kernels"), ("audio", "kernels"), ("models", "features")}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torchvq."):
            yield node.module.split(".")[1]


def test_imports_go_one_way():
    wrong = [
        (path.name, package, other)
        for package, level in LEVELS.items()
        for path in (ROOT / "torchvq" / package).rglob("*.py")
        for other in imported_packages(path)
        if LEVELS.get(other, 0) > level or (package, other) in APART
    ]
    assert wrong == []


def test_a_feature_and_a_system_are_one_new_file_each(tmp_path):
    for name in ("torchvq", "conf"):
        shutil.copytree(ROOT / name, tmp_path / name)
    feature, system = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    (tmp_path / "torchvq/features/spectrum.py").write_text(feature)
    (tmp_path / "torchvq/systems/centroid.py").write_text(system)
    for arguments in ("train recipe=centroid feature=spectrum data.speakers=10 run=run", "evaluate run=run"):
        subprocess.run([sys.executable, "-m", "torchvq", *arguments.split(), "backend=torch"], cwd=tmp_path, check=True)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["recipe"], metrics["feature"], metrics["trials"]) == ("centroid", "spectrum", 30)
    assert metrics["model"] == "centroid"
    assert metrics["accuracy_interval"][0] > 1 / 10
