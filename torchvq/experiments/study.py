"""Reproduce the tables of a paper on any corpus."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from torchvq.core.errors import TorchVQError
from torchvq.experiments.jobs import Job, Jobs
from torchvq.experiments.studies.base import Study, StudySettings
from torchvq.experiments.studies.classifiers import Classifiers
from torchvq.experiments.studies.fusion import Fusion
from torchvq.output.escaping import for_terminal

STUDIES: dict[str, type[Study]] = {"fusion": Fusion, "classifiers": Classifiers}


def main(name: str | None, overrides: Sequence[str], multirun: bool, print_only: bool) -> None:
    if name not in STUDIES:
        raise TorchVQError(f"{name or 'nothing'} is not a study: write torchvq study {' or '.join(STUDIES)}")
    kind = STUDIES[name]
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        for pattern, remedy in kind.fixed.items():
            if fnmatchcase(key, pattern):
                raise TorchVQError(f"{key} is set by the {name} study: {remedy}")
    jobs = Jobs(f"study_{name}", StudySettings(), overrides, multirun)
    if print_only:
        jobs.print_configs()
        return
    for config in jobs.configs:
        kind(config)  # Refuses a wrong setting.
    jobs.run_in_folders(partial(_run_job, kind))


def _run_job(kind: type[Study], job: Job, folder: Path) -> None:
    report = kind(job.config).run()
    report.write(folder, job.config)
    print(report.as_text(), for_terminal(f"The report, results and plot are in {folder}"), sep="\n\n", flush=True)
