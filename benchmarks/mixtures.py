"""GMMs against scikit-learn and HMMs against hmmlearn on the CPU; on a GPU, against a compiled product."""

import warnings
from functools import partial

import numpy as np
import torch
from speech import frames_of

from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import choose_kernels
from torchvq.models.gmm.mixtures import GMM, with_squares
from torchvq.models.hmm.training import HMM

STEPS = 10
# Floors as low as the peers', so that all fit the same model, and no early stop.
SETTINGS = {"iterations": STEPS, "tolerance": 0, "variance_floor": 1e-3, "weight_floor": 1e-3}
FEW = 4  # CPU peers take one speaker at a time, so they are timed on this many and scaled.


def fit_scikit_learn(x, trainer):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(trainer.size, covariance_type="diag", max_iter=STEPS, tol=0, random_state=0).fit(x)


def fit_hmmlearn(x, trainer):
    """It has no Viterbi training, so these are Baum-Welch steps."""
    from hmmlearn.hmm import GMMHMM

    options = {"n_iter": STEPS, "tol": -np.inf, "random_state": 0, "implementation": "scaling"}
    return GMMHMM(trainer.states, trainer.size // trainer.states, **options).fit(x)


def score_scikit_learn(peer, own, trials):
    peer.weights_, peer.means_, peer.precisions_cholesky_ = own["weights"], own["means"], own["variances"] ** -0.5
    return np.add.reduceat(peer.score_samples(trials.rows.numpy()), trials.offsets[:-1]) / trials.lengths.numpy()


def score_hmmlearn(peer, own, trials):
    peer.startprob_, peer.transmat_, peer.weights_, peer.means_, peer.covars_ = own.values()
    return [peer.score(x.numpy()) / len(x) for x in trials]


def against_library(table, shape, trainer, speech, trials, name, fit, score):
    kernels, few, peers = choose_kernels(table.device), [x.numpy() for x in speech.joined.select(slice(FEW))], []

    def fit_few():
        peers[:] = [fit(x, trainer) for x in few]
        return [peer.score(x) / (1 if trainer.name == "gmm" else len(x)) for peer, x in zip(peers, few)]

    def likelihoods(models):
        return models.select(slice(FEW)).score(speech.select(slice(FEW)), kernels).diagonal().numpy()

    def train(backend):
        return likelihoods(trainer.fit(speech, {}, choose_kernels(table.device, backend), []))

    def as_likely(ours, theirs):
        # Starts differ, and Viterbi training raises the best path's likelihood, not the sum over all paths.
        return np.isclose(np.mean(ours), np.mean(theirs), rtol=0.02)

    work, scale = trainer.name.upper(), len(speech) / FEW
    table.compare(f"{work} training, {STEPS} steps", shape, train, {name: (fit_few, scale)}, as_likely, "5x")
    models = trainer.fit(speech, {}, kernels, [])
    own = [{key: values[s].numpy() for key, values in models.stacked.items()} for s in range(FEW)]
    table.compare(
        f"{work} scoring",
        shape,
        lambda backend: models.score(trials, choose_kernels(table.device, backend)).T[:FEW],
        {name: (lambda: [score(peer, values, trials.joined) for peer, values in zip(peers, own)], scale)},
        partial(np.allclose, rtol=1e-3),
        "5x",
    )


def against_compiled(table, shape, trainer, speech, trials):
    kernels = choose_kernels(table.device)
    models, frames = trainer.fit(speech, {}, kernels, []), trials.joined
    slopes, biases = models.linear_form()

    @torch.compile(dynamic=True)
    def per_frame(x):
        return (
            torch.addmm(biases.flatten(), with_squares(x), slopes.flatten(0, 1).T).view(-1, *biases.shape).logsumexp(2)
        )

    def compiled():
        parts = frames.rows.split(max(1, (1 << 28) // biases.numel()))
        return frames.with_rows(torch.cat([per_frame(x) for x in parts])).reduce("mean")

    def ours(backend):
        return models.score(trials, choose_kernels(table.device, backend))

    table.compare("GMM scoring", shape, ours, {"torch.compile": compiled}, partial(torch.allclose, rtol=1e-3), "5x")


def run(table, data):
    warnings.filterwarnings("ignore", ".*did not converge")
    corpora = {"630 x {}, synthetic speech": frames_of(table.device)}
    if data:
        corpora["125 x {}, speechocean"] = frames_of(table.device, root=data / "speechocean")
    for label, (enrolled, tested) in corpora.items():
        speech, shape = Speech.ungrouped(Ragged.pack(enrolled)), label.format("12 x 32")
        if table.device.type == "cuda":
            against_compiled(
                table, f"{shape}, all trials", GMM(**SETTINGS), speech, Speech.ungrouped(Ragged.pack(tested))
            )
            continue
        common = speech, Speech.ungrouped(Ragged.pack(tested[:50]))
        against_library(table, shape, GMM(**SETTINGS), *common, "scikit-learn", fit_scikit_learn, score_scikit_learn)
        against_library(table, shape, HMM(**SETTINGS), *common, "hmmlearn", fit_hmmlearn, score_hmmlearn)
