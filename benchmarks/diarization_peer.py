"""The usual method, as a program: `diarization_peer.py RECORDING MODEL.onnx THREADS`.

CAM++ in ONNX Runtime embeds 1.5 s of speech every 0.6 s, and SciPy clusters the windows. It is given torchvq's speech
detector, computes each filterbank frame once, and has a worker on each core.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import soundfile
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from torchvq.core.torchaudio_import import torchaudio
from torchvq.features.vad import VadSettings, speech_spans

WINDOW_FRAMES = 148
HOP_FRAMES = 60
SAME_VOICE_DISTANCE = 0.7

if __name__ == "__main__":
    recording, model, threads = sys.argv[1:]
    waveform = torch.from_numpy(soundfile.read(recording, dtype="float32")[0])
    (spans,) = speech_spans([waveform], VadSettings())
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def embed(span):
        frames = torchaudio.compliance.kaldi.fbank(waveform[None, slice(*span)], num_mel_bins=80)
        windows = frames.unfold(0, min(WINDOW_FRAMES, len(frames)), HOP_FRAMES).mT
        centred = (windows - windows.mean(1, keepdim=True)).contiguous()
        return torch.from_numpy(session.run(None, {"x": centred.numpy()})[0])

    with ThreadPoolExecutor(int(threads)) as pool:
        embeddings = torch.cat(list(pool.map(embed, spans.tolist())))
    print(fcluster(linkage(embeddings.numpy(), "average", "cosine"), SAME_VOICE_DISTANCE, "distance").max())
