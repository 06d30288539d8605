"""`torchvq train`, and `train.py`."""

from argparse import Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command


def run(options: Namespace) -> int:
    from torchvq.experiments import train

    train.main(options.overrides, options.multirun, print_only=bool(options.cfg))
    return SUCCESS


COMMAND = Command(
    summary="train a model of every speaker in a corpus",
    add_arguments=flags.add_overrides,
    run=run,
    examples=[
        "feature=mfcc codebook=64",
        "recipe=classic data=folder data.root=voices run=runs/voices",
        "--multirun model=lbg,gmm codebook=16,64 hydra/launcher=joblib",
    ],
    details="recipe, feature, model and data each choose a group of settings. An unknown name lists the known ones.",
)
