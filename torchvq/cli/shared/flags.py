"""Arguments that mean the same to every command that takes them."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchvq.gallery.gallery import Gallery

GALLERY_SETTINGS = ("recipe", "model", "codebook", "false_accept", "exhaustive", "device", "backend")
DASHED_NAME = "after --, if it starts with a dash"


def add_gallery(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", metavar="GALLERY", help="a gallery file, or a training run's folder")
    add_module(parser)


def add_module(parser: ArgumentParser) -> None:
    meaning = "import your own module, which holds the gallery's feature, model or encoder"
    parser.add_argument("--module", action="append", default=[], metavar="NAME", help=meaning)


def add_channel(parser: ArgumentParser) -> None:
    parser.add_argument("--channel", type=int, metavar="N", help="use one channel, from 1 (default: mix them)")
    parser.add_argument("--track", type=int, metavar="N", help="the sound track of a video, from 1")


def add_false_accept(parser: ArgumentParser) -> None:
    meaning = "of strangers who may get a name (at first 0.05)"
    parser.add_argument("--false-accept", type=float, metavar="SHARE", help=meaning)


def add_output_form(parser: ArgumentParser) -> None:
    """Sets `form` to "json" or "csv", or to None for a table."""
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", dest="form", action="store_const", const="json", help="print JSON lines")
    forms.add_argument("--csv", dest="form", action="store_const", const="csv", help="print CSV")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_compute(parser: ArgumentParser) -> None:
    """`--device` and `--backend`."""
    add_device(parser)
    parser.add_argument("--backend", default="auto", help="auto (default: the fused kernels) or torch (the reference)")


def add_overrides(parser: ArgumentParser) -> None:
    """For the experiments, whose settings are Hydra's."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a setting; --cfg job lists them")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination, as of codebook=16,64")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print every setting and exit")


def open_gallery(options: Namespace) -> "Gallery":
    """With those of its settings that the command takes."""
    from torchvq.core.targets import import_named
    from torchvq.gallery.gallery import Gallery

    for module in getattr(options, "module", ()):
        import_named(module)
    settings = {key: value for key, value in vars(options).items() if key in GALLERY_SETTINGS}
    return Gallery(options.gallery, **settings)
