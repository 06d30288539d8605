"""`torchvq evaluate`, and `evaluate.py`."""

from argparse import Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command


def run(options: Namespace) -> int:
    from torchvq.experiments import evaluate

    evaluate.main(options.overrides, options.multirun, print_only=bool(options.cfg))
    return SUCCESS


COMMAND = Command(
    summary="test the latest run, or every run of the latest sweep",
    add_arguments=flags.add_overrides,
    run=run,
    examples=[
        "",
        "run=runs/voices data=folder data.root=calls",
        "--multirun strangers=25 false_accept=0.01,0.05",
    ],
    details="A run is tested on its own test files, unless data or data.root names others.",
)
