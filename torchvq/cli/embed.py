"""`torchvq embed`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.cli.shared.printing import files_bar
from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.files import replacing
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="audio")
    parser.add_argument("--out", required=True, metavar="FILE.npz", help="gets the arrays files and embeddings")
    flags.add_channel(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    import numpy as np

    from torchvq.embeddings import embed_each
    from torchvq.gallery import inputs
    from torchvq.kernels import Compute
    from torchvq.systems.encoder import installed_encoder

    out = inputs.as_path(options.out)
    _check_output(out)
    sources = inputs.all_sources(options.paths, None, options.track)
    encoder = installed_encoder(Compute.choose(options.device, options.backend))
    files = []
    embeddings = []
    unusable = []
    with files_bar("embedding") as advance:
        for source, result in zip(sources, embed_each(sources, encoder, options.channel)):
            if isinstance(result, UnusableAudio):
                unusable.append(result)
            else:
                files.append(str(source))
                embeddings.append(result.numpy())
            if advance:
                advance(1, len(sources))
    if not files:
        raise unusable[0]
    with replacing(out) as scratch, scratch.open("wb") as file:
        np.savez(file, files=np.array(files), embeddings=np.stack(embeddings))
    for error in unusable:
        note(f"unusable {error}")
    note(f"{options.out}: recordings embedded: {len(files)}")
    return NEGATIVE if unusable else SUCCESS


def _check_output(path: Path) -> None:
    """Before the work, and so that a slip of the keys cannot overwrite a recording or a gallery."""
    if path.suffix.lower() != ".npz":
        raise TorchVQError(f"--out {path}: end the name with .npz")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise TorchVQError(f"--out {path}: cannot be written; name a file in a folder that you can write to")


COMMAND = Command(
    summary="write an embedding of each recording",
    add_arguments=add_arguments,
    run=run,
    examples=["calls/ --out calls.npz"],
    details="Needs the encoder, and no gallery. The exit status is 1 if some file could not be used.",
)
