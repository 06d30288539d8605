"""Every kernel, and a small enrollment and identification, against the reference on this hardware."""

import math
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import soundfile
import torch

from torchvq.core.isolation import isolated
from torchvq.core.threads import all_torch_threads, thread_count
from torchvq.core.timing import Stopwatch
from torchvq.corpora.synthetic import RATE, speak
from torchvq.gallery.gallery import Gallery
from torchvq.gallery.results import Identification
from torchvq.kernels import Compute, Kernels
from torchvq.kernels.choice import Unavailable, fused_kernels
from torchvq.kernels.examples import EXAMPLES, TOLERANCE, Inputs, error_of
from torchvq.kernels.fused import FusedKernels
from torchvq.kernels.guard import first_line
from torchvq.kernels.verdicts import Verdicts
from torchvq.models.encoder import choice as encoders
from torchvq.models.encoder import weights
from torchvq.models.encoder.campplus import CamPlusPlus
from torchvq.models.encoder.layers import fold

PACKAGES = ("torchvq", "torch", "torchaudio", "triton", "numba", "numpy")
# The size of a timed call: frames in a sequence, and as many sequences as speakers.
TIMED_FRAMES = 300
TIMED_SPEAKERS = {"cpu": 24, "cuda": 256}
TIMED_SECONDS = 0.1

GALLERIES = (("classic", None), ("paper", "lbg"), ("paper", "gmm"), ("paper", "hmm"))
VOICES = 4
ENROLLED_TAKES = 3
# In a score's own unit, standard deviations.
SCORE_TOLERANCE = 0.02


class Finding(NamedTuple):
    name: str
    tolerance: float
    error: float = math.inf
    speed_ratio: float | None = None  # The reference's time over ours, on the same device.
    fault: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and not self.fault


class SelfTest:
    """Where a device has no fused kernels, the reference on it is held against the reference on the CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.kernels = Kernels()
        self.backend = self.kernels.name
        try:
            self.kernels = fused_kernels(device)
            self.backend = self.kernels.name
        except Unavailable as reason:
            self.backend += f", because {reason}"

    def machine(self) -> dict[str, str]:
        system = f"{platform.platform()}, Python {platform.python_version()}"
        return {"device": self._hardware(), "back end": self.backend, "system": system, "versions": _versions()}

    def findings(self) -> Iterator[Finding]:
        if isinstance(self.kernels, FusedKernels):
            Verdicts(self.kernels.cache_folder(), self.kernels.compiled_for(self.device)).forget_faults()
        for primitive in EXAMPLES:
            yield _caught(primitive, TOLERANCE, partial(self._kernel, primitive))
        if weights.is_installed():
            yield _caught("encoder", encoders.TOLERANCE, self._encoder)
        with tempfile.TemporaryDirectory() as folder:
            _record_voices(Path(folder))
            for recipe, model in GALLERIES:
                name = f"gallery: {model or recipe}"
                yield _caught(name, SCORE_TOLERANCE, partial(self._gallery, Path(folder), recipe, model))

    def _hardware(self) -> str:
        if self.device.type == "cpu":
            return f"cpu, {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, {thread_count()} threads"
        card = torch.cuda.get_device_properties(self.device)
        toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        gigabytes = card.total_memory / 1e9
        return f"{self.device}, {card.name}, capability {card.major}.{card.minor}, {gigabytes:.0f} GB, {toolkit}"

    @isolated()
    def _kernel(self, primitive: str) -> tuple[float, float | None]:
        error = error_of(self.kernels, self.device, primitive)
        if not isinstance(self.kernels, FusedKernels) or primitive not in self.kernels.primitives:
            return error, None
        speakers = TIMED_SPEAKERS[self.device.type]
        call = EXAMPLES[primitive](Inputs(self.device, [TIMED_FRAMES] * speakers, speakers))
        fused_seconds = self._least_seconds(partial(call, self.kernels))
        with all_torch_threads():
            reference_seconds = self._least_seconds(partial(call, Kernels()))
        return error, reference_seconds / fused_seconds

    @isolated()
    def _encoder(self) -> tuple[float, float]:
        """Its error is a cosine distance."""
        published = weights.read(weights.weights_file(), self.device)
        reference = CamPlusPlus(fold(published))
        network = encoders.lower_precision(published, Compute(self.device, "auto")) or reference
        clips = encoders.check_clips(self.device)
        speed_ratio = self._least_seconds(partial(reference, clips)) / self._least_seconds(partial(network, clips))
        return encoders.error_of(network, published, self.device), speed_ratio

    def _gallery(self, folder: Path, recipe: str, model: str | None) -> tuple[float, float]:
        """Rounding can steer training to another optimum, so scores are compared on one gallery, and names on two."""

        def train_and_evaluate(backend: str, path: Path | None = None) -> list[Identification]:
            gallery = Gallery(path, recipe=recipe, model=model, device=self.device, backend=backend)
            gallery.enroll(folder / "enroll")
            return _identify(gallery, folder)

        saved = folder / f"{recipe}-{model}.safetensors"
        found = train_and_evaluate("auto", saved)  # This one may compile, so it is not timed.
        expected = _identify(Gallery(saved, device="cpu", backend="torch"), folder)
        stopwatch = Stopwatch(self.device)
        for backend in ("auto", "torch"):
            with stopwatch.stage(backend):
                again = train_and_evaluate(backend)
            if _winners(again) != _winners(found):
                raise AssertionError(f"a second gallery, with backend={backend}, names other speakers")
        error = float((_scores(found) - _scores(expected)).abs().max())
        return error, stopwatch.seconds["torch"] / stopwatch.seconds["auto"]

    def _seconds(self, work: Callable[[], object]) -> float:
        stopwatch = Stopwatch(self.device)
        with stopwatch.stage("work"):
            work()
        return stopwatch.seconds["work"]

    def _least_seconds(self, work: Callable[[], object]) -> float:
        work()
        deadline = time.perf_counter() + TIMED_SECONDS
        least = self._seconds(work)
        while time.perf_counter() < deadline:
            least = min(least, self._seconds(work))
        return least


def _caught(name: str, tolerance: float, measure: Callable[[], tuple[float, float | None]]) -> Finding:
    """One that fails must not hide the rest."""
    try:
        return Finding(name, tolerance, *measure())
    except Exception as error:
        return Finding(name, tolerance, fault=f"{type(error).__name__}: {first_line(error)}")


def _versions() -> str:
    found = []
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    return ", ".join(found)


def _record_voices(folder: Path) -> None:
    for voice in range(VOICES):
        for take in range(ENROLLED_TAKES + 1):
            path = folder / ("enroll" if take < ENROLLED_TAKES else "test") / str(voice) / f"{take}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, speak(0, voice, take), RATE)


def _identify(gallery: Gallery, folder: Path) -> list[Identification]:
    return [gallery.identify(path, top=VOICES) for path in sorted(folder.glob("test/*/*.wav"))]


def _winners(answers: list[Identification]) -> list[str]:
    return [answer.candidates[0].speaker for answer in answers]


def _scores(answers: list[Identification]) -> torch.Tensor:
    by_name = [sorted(answer.candidates, key=lambda candidate: candidate.speaker) for answer in answers]
    return torch.tensor([[candidate.score for candidate in candidates] for candidates in by_name])
