"""Voices without a gallery: embeddings for a vector database, and whether two recordings are of one person."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq import audio as audio_input
from torchvq.audio import Source
from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.isolation import isolated
from torchvq.core.threads import parallel_map
from torchvq.features.extraction import NO_SPEECH, Extractor, plan_batches
from torchvq.features.filterbank import SAMPLE_RATE
from torchvq.features.vad import VadSettings, speech_only, speech_spans
from torchvq.gallery import inputs
from torchvq.gallery.inputs import Audio
from torchvq.kernels import Compute
from torchvq.systems.calibration import FALSE_ACCEPT, threshold
from torchvq.systems.encoder import Encoder, installed_encoder
from torchvq.systems.neural.system import NeuralSystem
from torchvq.systems.recipe import RECIPES

# Pauses stay, so that a recording of speech gets the embedding that the encoder's publisher would give it.
ALL_BUT_LONG_PAUSES = VadSettings(margin_seconds=1)
# Quieter speech is raised to this peak, or its weak sounds would sink under the filterbank's floor.
LEAST_PEAK = 0.25
STEREO = 2


@dataclass(frozen=True)
class Comparison:
    """True if the two recordings are of one person."""

    match: bool
    score: float
    threshold: float

    def __bool__(self) -> bool:
        return self.match


@isolated()
def compare(
    first: Audio,
    second: Audio,
    *,
    rate: int | None = None,
    channel: int | None = None,
    track: int | None = None,
    false_accept: float = FALSE_ACCEPT,
    device: str | torch.device = "auto",
    backend: str = "auto",
) -> Comparison:
    """Whether two recordings are of one person. `false_accept` is the share of other people who may match."""
    limit = threshold(false_accept)
    sources = [inputs.one_source(audio, rate, track) for audio in (first, second)]
    system = RECIPES["neural"].build(Compute.choose(device, backend))
    assert isinstance(system, NeuralSystem)
    heard = Extractor(system, inputs.as_channel(channel))(sources)
    if errors := heard.errors(sources):
        raise errors[0]
    score = system.score_pair(heard.features)
    return Comparison(score >= limit, score, limit)


@isolated()
def embed(
    audio: Audio | Iterable[Audio],
    *,
    rate: int | None = None,
    channel: int | None = None,
    track: int | None = None,
    device: str | torch.device = "auto",
    backend: str = "auto",
) -> Tensor:
    """Unit embeddings on the CPU: (192,) of one recording, or (N, 192) of a list, a folder or a pattern.

    Raises `UnusableAudio` for the first recording that cannot be read or holds no speech.
    """
    if channel is None:
        _refuse_batch(audio)
    sources = inputs.all_sources(audio, rate, track)
    encoder = installed_encoder(Compute.choose(device, backend))
    embeddings = [encoder([])]
    for result in embed_each(sources, encoder, channel):
        if isinstance(result, UnusableAudio):
            raise result
        embeddings.append(result[None])
    together = torch.cat(embeddings)
    return together[0] if _is_one(audio) else together


def _is_one(audio: Audio | Iterable[Audio]) -> bool:
    if isinstance(audio, str | os.PathLike):
        return audio == inputs.STANDARD_INPUT or inputs.as_path(audio).is_file()
    return isinstance(audio, inputs.Chunk | Mapping) or hasattr(audio, "read") or not isinstance(audio, Iterable)


def _refuse_batch(audio: Audio | Iterable[Audio]) -> None:
    """Other encoders take (B, samples), which here would be mixed into one voice."""
    if isinstance(audio, np.ndarray | Tensor) and audio.ndim == 2 and min(audio.shape) > STEREO:
        raise TorchVQError(
            f"an array of shape {tuple(audio.shape)} may be a batch or one recording's channels: "
            "give list(array) to embed each row, or [array] to mix them"
        )


def embed_each(sources: Sequence[Source], encoder: Encoder, channel: int | None) -> Iterator[Tensor | UnusableAudio]:
    """In order, a batch at a time. An unusable recording yields its error."""
    channel = inputs.as_channel(channel)
    for span in plan_batches([[source] for source in sources]):
        yield from _embed_batch(sources[span], encoder, channel)


@isolated()
def _embed_batch(sources: Sequence[Source], encoder: Encoder, channel: int | None) -> list[Tensor | UnusableAudio]:
    def read(source: Source) -> Tensor | UnusableAudio:
        try:
            return torch.from_numpy(np.concatenate([*audio_input.stream(source, SAMPLE_RATE, channel)]))
        except UnusableAudio as error:
            return error

    results = parallel_map(read, sources)
    waveforms = {place: result for place, result in enumerate(results) if isinstance(result, Tensor)}
    at_full_scale = [_with_peak(waveform, least=1) for waveform in waveforms.values()]
    speech = {}
    for (place, waveform), spans in zip(waveforms.items(), speech_spans(at_full_scale, ALL_BUT_LONG_PAUSES)):
        if len(spans):
            speech[place] = _with_peak(speech_only(waveform, spans), LEAST_PEAK)
        else:
            results[place] = UnusableAudio(str(sources[place]), NO_SPEECH)
    for place, embedding in zip(speech, normalize(encoder(list(speech.values())))):
        results[place] = embedding
    return results


def _with_peak(waveform: Tensor, least: float) -> Tensor:
    """Scaled, if need be, to a peak from `least` to 1."""
    peak = float(waveform.abs().max()) if len(waveform) else 0
    return waveform * (min(1, max(least, peak)) / peak) if peak else waveform
