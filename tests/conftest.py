import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, settings

from support import Finished
from tiny_encoder import tiny_encoder, tiny_encoder_folder  # noqa: F401
from torchvq.cli import main as cli
from torchvq.kernels import Kernels
from torchvq.kernels.cpu.backend import CpuKernels

MODELS = os.environ.get("TORCHVQ_MODELS")

settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
settings.load_profile("quick")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def no_word_of_compiling(request, monkeypatch):
    """With a cold cache, that note would land in whichever test runs first."""
    if request.path.name != "test_fallbacks.py":
        quiet = [lambda record: not record.getMessage().startswith("compiling")]
        monkeypatch.setattr(logging.getLogger("torchvq.kernels.guard"), "filters", quiet)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_encoder(tmp_path_factory):
    """Tests see no encoder unless they ask for `encoder`, so `best` is `classic` wherever they run."""
    os.environ["TORCHVQ_MODELS"] = str(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def encoder_folder():
    """The folder with the publisher's weights."""
    if not MODELS or not any(Path(MODELS).glob("*.pt")):
        pytest.skip("needs the encoder: run `torchvq download`, and set TORCHVQ_MODELS to its folder")
    return Path(MODELS).resolve()


@pytest.fixture
def encoder(encoder_folder, monkeypatch):
    """The encoder is installed."""
    monkeypatch.setenv("TORCHVQ_MODELS", str(encoder_folder))


@pytest.fixture(scope="session")
def data():
    if "TORCHVQ_DATA" not in os.environ:
        pytest.skip("needs real speech: set TORCHVQ_DATA")
    return Path(os.environ["TORCHVQ_DATA"]).resolve()


@pytest.fixture(scope="session", params=["torch", "numba", "triton"])
def backend(request):
    """Kernels and their device. Without a GPU, Triton's programs run in its interpreter."""
    # Bare, as `choose_kernels` would hide a broken kernel behind the reference.
    if request.param != "triton":
        return Kernels() if request.param == "torch" else CpuKernels(), torch.device("cpu")
    pytest.importorskip("triton")
    from torchvq.kernels.cuda.backend import CudaKernels

    return CudaKernels(), torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `torchvq` in this process, in an empty folder, and returns its status and both outputs."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return Finished(cli.run([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
