"""The speaker encoder, against sherpa-onnx and ONNX Runtime on the same weights, or on a GPU against plain torch."""

import runpy
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from harness import extra_memory, fastest

import torchvq
from torchvq.core.torchaudio_import import torchaudio
from torchvq.corpora.synthetic import RATE, speak
from torchvq.kernels import Compute
from torchvq.models.encoder import weights
from torchvq.systems.encoder import installed_encoder

PlainCamPlusPlus = runpy.run_path(Path(__file__).parents[1] / "tests/plain_encoder.py")["PlainCamPlusPlus"]

SHERPA_METADATA = {
    "framework": "3d-speaker",
    "language": "any",
    "sample_rate": str(RATE),
    "output_dim": "192",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}
CLIPS = 30
WINDOW = int(1.5 * RATE)
CLIPS = 30
WINDOW_STEP = int(0.6 * RATE)


def export(path):
    import onnx

    network = PlainCamPlusPlus(weights.read(weights.require_installed(), torch.device("cpu"))).eval()
    axes = {"x": {0: "N", 1: "T"}, "embedding": {0: "N"}}
    names = {"input_names": ["x"], "output_names": ["embedding"], "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, torch.randn(2, 345, 80), path, opset_version=13, dynamo=False, **names)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, SHERPA_METADATA)
    onnx.save(model, path)


def sherpa(model, threads):
    """A function from samples to their embedding."""
    import sherpa_onnx

    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(sherpa_onnx.SpeakerEmbeddingExtractorConfig(model, threads))

    def embed(samples):
        stream = extractor.create_stream()
        stream.accept_waveform(RATE, samples)
        stream.input_finished()
        return np.float32(extractor.compute(stream))

    return embed


def onnx_runtime(model, threads):
    """A function from a batch of filterbanks to their embeddings."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda frames: session.run(None, {"x": frames.numpy()})[0]


def in_workers(work, items, workers):
    """Both peers release the interpreter lock, so threads are as good as processes."""
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, items))


def kaldi_frames(clips):
    frames = torch.stack([torchaudio.compliance.kaldi.fbank(clip[None], num_mel_bins=80) for clip in clips])
    return frames - frames.mean(1, keepdim=True)


def read(file):
    return soundfile.read(file, dtype="float32")[0]


def require_alike(ours, theirs, least):
    cosine = torch.cosine_similarity(torch.as_tensor(ours).cpu(), torch.as_tensor(theirs).cpu(), -1).median()
    assert cosine > least, f"the embeddings differ: their median cosine is {cosine:.4f}"


def compare_files(table, model, gallery, files):
    """torchvq's rows include its speech detection, and the second its classic score. The peer has neither."""
    threads = torch.get_num_threads()
    wide = sherpa(model, threads)
    narrow = sherpa(model, 1)
    shape = f"{len(files)} files, {sum(soundfile.info(file).duration for file in files):,.0f} s"
    theirs, on_threads = fastest(lambda: np.stack([wide(read(file)) for file in files]), table.device)
    _, on_workers = fastest(partial(in_workers, lambda file: narrow(read(file)), files, threads), table.device)
    threaded = {f"sherpa-onnx, {threads} threads": on_threads}

    embed = partial(torchvq.embed, files, device=table.device)
    ours, seconds = fastest(embed, table.device)
    require_alike(ours, theirs, 0.75)  # The peer has its own filterbank, and keeps long pauses.
    table.add("files to embeddings", shape, seconds, threaded, "2x", extra_memory(embed, table.device))
    table.add("files to embeddings", shape, seconds, {f"sherpa-onnx, {threads} workers": on_workers}, "1.5x")
    _, seconds = fastest(lambda: list(gallery.identify_all(files)), table.device)
    table.add("files to names", shape, seconds, threaded, "1.7x")


def compare_clips(table, model, gallery, files):
    """The middle of each recording, one call at a time."""
    peer = sherpa(model, torch.get_num_threads())
    recordings = [samples for samples in map(read, files) if len(samples) >= 4 * RATE][:CLIPS]
    for length in (1, 4):
        clips = [samples[(len(samples) - length * RATE) // 2 :][: length * RATE] for samples in recordings]
        _, theirs = fastest(lambda clips=clips: [peer(clip) for clip in clips], table.device)
        _, ours = fastest(lambda clips=clips: [[*gallery.identify_all(c, rate=RATE)] for c in clips], table.device)
        table.add("one clip to a name", f"{length} s", ours / len(clips), {"sherpa-onnx": theirs / len(clips)}, "1x")


def compare_windows(table, model, encoder, speech):
    """The peer is given its filterbanks, and the best of several batch sizes."""
    threads = torch.get_num_threads()
    waveform = torch.from_numpy(speech)
    starts = range(0, len(waveform) - WINDOW, WINDOW_STEP)
    frames = kaldi_frames(waveform[start : start + WINDOW] for start in starts)
    ours, seconds = fastest(partial(encoder, [waveform[start : start + WINDOW] for start in starts]), table.device)
    peers = {}
    for workers in {1, threads}:
        peer = onnx_runtime(model, threads // workers)
        for batch in (1, 8, 32):
            theirs, spent = fastest(partial(in_workers, peer, frames.split(batch), workers), table.device)
            require_alike(ours, np.concatenate(theirs), 0.99)
            peers[f"ONNX Runtime, {workers} workers, batches of {batch}"] = spent
    table.add("windows to embeddings", f"{len(starts)} x 1.5 s", seconds, peers, "2x")


def compare_on_gpu(table, encoder, count=512):
    """The peer is given its filterbanks on the GPU, and the best of several batch sizes. We start from waveforms."""
    clips = [torch.from_numpy(speak(0, voice, 0, seconds=4)) for voice in range(count)]
    frames = kaldi_frames(clips).to(table.device)
    plain = PlainCamPlusPlus(weights.read(weights.require_installed(), table.device))

    def in_batches(batch):
        return torch.cat([plain(part) for part in frames.split(batch)])

    ours, seconds = fastest(partial(encoder, clips), table.device)
    peers = {}
    for batch in (64, 256):
        theirs, peers[f"plain torch, batches of {batch}"] = fastest(partial(in_batches, batch), table.device)
        require_alike(ours, theirs, 0.99)
    memory = extra_memory(partial(encoder, clips), table.device)
    table.add("clips to embeddings", f"{count} x 4 s", seconds, peers, "2x", memory)


def run(table, data):
    if not weights.is_installed():
        print("The encoder's rows need `torchvq download`.")
        return
    encoder = installed_encoder(Compute.choose(table.device))
    if table.device.type == "cuda":
        compare_on_gpu(table, encoder)
        return
    with tempfile.TemporaryDirectory() as folder:
        model = str(Path(folder, "campplus.onnx"))
        export(model)
        compare_windows(table, model, encoder, speak(0, 0, 0, seconds=60))
        if data:
            gallery = torchvq.Gallery(recipe="neural", device=table.device)
            gallery.enroll(data / "speechocean/enroll")
            files = sorted(data.glob("speechocean/test/*/*.flac"))[::3]
            compare_files(table, model, gallery, files)
            compare_clips(table, model, gallery, files)
