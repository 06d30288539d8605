"""`torchvq download`."""

from argparse import Namespace

from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.output.terminal import note, progress


def run(options: Namespace) -> int:
    from torchvq.models.encoder import weights
    from torchvq.models.encoder.download import download

    file = weights.weights_file()
    if weights.is_installed() and weights.is_intact(file):
        note(f"the speaker encoder is already installed: {file}")
        return SUCCESS
    with progress("downloading", weights.BYTES, "B") as bar:
        bar.unit_scale = True
        download(bar.update)
    note(f"installed the speaker encoder: {file}")
    return SUCCESS


COMMAND = Command(
    summary="fetch the speaker encoder (28 MB) that the neural recipe needs",
    add_arguments=lambda parser: None,
    run=run,
    examples=[""],
    details="It is CAM++, from 3D-Speaker, under Apache 2.0. It goes to TORCHVQ_MODELS, or else to your data folder.",
)
