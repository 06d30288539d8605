"""Reproduce the tables of a paper on any corpus."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torchvq.core.errors import TorchVQError
from torchvq.experiments.config import compose_jobs
from torchvq.experiments.runs import new_folder, sweep_label
from torchvq.experiments.studies.base import Study
from torchvq.experiments.studies.classifiers import Classifiers
from torchvq.experiments.studies.fusion import Fusion
from torchvq.output.escaping import for_terminal

STUDIES: dict[str, type[Study]] = {"fusion": Fusion, "classifiers": Classifiers}


def main(arguments: Sequence[str]) -> None:
    name, *overrides = arguments or [""]
    if name in ("-h", "--help"):
        lines = (f"  {key:12} {study.__doc__}" for key, study in STUDIES.items())
        print("usage: torchvq study NAME [KEY=VALUE ...]", "", __doc__, "", *lines, sep="\n")
        return
    if name not in STUDIES:
        raise TorchVQError(f"{name or 'nothing'} is not a study: write torchvq study {' or '.join(STUDIES)}")
    kind = STUDIES[name]
    for key in (override.partition("=")[0].lstrip("+~") for override in overrides):
        for fixed, remedy in kind.fixed.items():
            if fnmatchcase(key, fixed):
                raise TorchVQError(f"{key} is set by the {name} study: {remedy}")
    # Every job's settings are checked before the first one starts.
    jobs = compose_jobs(f"study_{name}", overrides, str(kind.__doc__))
    studies = [kind(job.config) for job in jobs]
    with new_folder(jobs[0].config["run"]) as folder:
        for number, (job, study) in enumerate(zip(jobs, studies)):
            own = folder / f"{number}_{sweep_label(job.swept)}" if len(jobs) > 1 else folder
            own.mkdir(exist_ok=True)
            report = study.run()
            report.write(own, job.config)
            print(report.as_text(), for_terminal(f"The report, results and plot are in {own}"), sep="\n\n", flush=True)
