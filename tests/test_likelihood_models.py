"""Mixtures and hidden Markov models, against scikit-learn, hmmlearn and their own samples."""

import itertools

import pytest
import scipy.optimize
import torch
from hmmlearn.hmm import GMMHMM, CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from torch.testing import assert_close

from support import metrics_of, random
from torchvq import TorchVQError
from torchvq.core.ragged import Ragged, Speech, offsets_of
from torchvq.kernels import choose_kernels
from torchvq.models import HMM
from torchvq.models.gmm import mixtures
from torchvq.models.gmm.mixtures import GMM, Mixtures, em_step
from torchvq.models.gmm.statistics import Gaussians, Statistics, floored_shares, m_step
from torchvq.models.hmm import chains as hmm
from torchvq.models.hmm.chains import DiscreteHMMs, MixtureHMMs

CPU = choose_kernels(torch.device("cpu"))
LOW_FLOORS = {"variance_floor": 1e-4, "weight_floor": 1e-3}
TRAINERS = {"gmm": GMM, "hmm": HMM, "discrete": lambda *size, **more: HMM(*size, emissions="discrete", **more)}
each_trainer = pytest.mark.parametrize("make", TRAINERS.values(), ids=TRAINERS)


def speech_of(groups, device="cpu"):
    return Speech(Ragged.pack([x.to(device) for own in groups for x in own]), offsets_of(list(map(len, groups))))


def random_hmms(speakers, states, size, width, discrete=False):
    shapes = [(speakers, states), (speakers, states, states), (speakers, states, size)]
    chances = [random(seed, *shape).softmax(-1) for seed, shape in enumerate(shapes)]
    if discrete:
        return DiscreteHMMs(*chances, shared={"codebook": random(3, size, width) + 50})
    return MixtureHMMs(*chances, random(3, *shapes[2], width) + 50, random(4, *shapes[2], width).exp())


def test_em_and_scores_agree_with_scikit_learn(backend, monkeypatch):
    kernels, device = backend
    monkeypatch.setattr(mixtures, "PIECE_FRAMES", 128)
    frames = [random(u, n, 5) + 2 * random(u + 5, 3, 5)[torch.arange(n) % 3] for u, n in enumerate([400, 90])]
    first = Mixtures(torch.full((2, 3), 1 / 3), torch.stack([x[:3] for x in frames]), torch.ones(2, 3, 5))
    ours = first.to(device)
    packed = Ragged.pack([x.to(device) for x in frames])
    for _ in range(6):
        ours, totals = em_step(ours, packed, GMM(**LOW_FLOORS), kernels)
    moved = Mixtures(ours.weights, ours.means + 500, ours.variances)  # Scores must survive a large offset.
    scores = moved.score(speech_of([[x + 500] for x in frames], device), kernels).cpu()
    for s, x in enumerate(frames):
        start = {"weights_init": [1 / 3] * 3, "means_init": first.means[s].double(), "precisions_init": [[1.0] * 5] * 3}
        theirs = GaussianMixture(3, covariance_type="diag", max_iter=6, tol=0, reg_covar=0, **start)
        with pytest.warns(match="converge"):
            theirs.fit(x.double())
        for found, expected in zip(ours.stacked.values(), (theirs.weights_, theirs.means_, theirs.covariances_)):
            assert found[s].cpu().numpy() == pytest.approx(expected, abs=1e-4)
        assert float(totals[s]) / len(x) == pytest.approx(theirs.lower_bound_, rel=1e-5)
        assert scores[:, s].tolist() == pytest.approx([theirs.score(y.double()) for y in frames], rel=1e-4)


def test_a_map_step_is_maximum_likelihood_on_the_frames_and_the_priors_own():
    heard = [random(0, 30, 3) + 2, random(1, 0, 3)]  # The second component hears nothing.
    earlier = [random(2, 10, 3), random(3, 40, 3) * 2]

    def gaussians_of(cells):
        counts = torch.tensor([len(x) for x in cells])
        variances, means = zip(*(torch.var_mean(x, 0, correction=0) for x in cells))
        return Gaussians(counts / counts.sum(), torch.stack(means), torch.stack(variances))

    prior = gaussians_of(earlier)
    sums = torch.stack([torch.cat([x.square(), x], 1).sum(0) for x in heard])
    statistics = Statistics(torch.tensor([30.0, 0]), sums).with_prior(prior, relevance=50)
    expected = gaussians_of([torch.cat(both) for both in zip(heard, earlier)])
    assert_close(m_step(statistics, prior, variance_floor=0, weight_floor=0), expected)


@pytest.mark.parametrize("discrete", [False, True])
def test_scores_and_paths_agree_with_hmmlearn(backend, discrete):
    kernels, device = backend
    models = random_hmms(3, 3, 5, 4, discrete)
    trials = [[random(n, n, 4) + 50 for n in lengths] for lengths in ([40, 1, 3], [10])]
    scores = models.to(device).score(speech_of(trials, device), kernels).cpu()
    for s, (u, recordings) in itertools.product(range(3), enumerate(trials)):
        own = {name: values[s].double().numpy() for name, values in models.stacked.items()}
        theirs = CategoricalHMM(3) if discrete else GMMHMM(3, 5)
        theirs.startprob_, theirs.transmat_ = own["start"], own["transitions"]
        if discrete:
            theirs.emissionprob_ = own["weights"]
            x = torch.cdist(torch.cat(recordings).double(), models.shared["codebook"].double()).argmin(1, True).numpy()
        else:
            theirs.weights_, theirs.means_, theirs.covars_ = own["weights"], own["means"], own["variances"]
            x = torch.cat(recordings).double().numpy()
        assert float(scores[u, s]) == pytest.approx(theirs.score(x, list(map(len, recordings))) / len(x), rel=1e-5)
        states, total = models.to(device).decode(recordings[0], s)
        best, path = theirs.decode(x[: len(recordings[0])])
        assert states.tolist() == path.tolist() and total == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("discrete", [False, True])
def test_scoring_in_chunks_changes_nothing(discrete, monkeypatch):
    models = random_hmms(70, 3, 5, 4, discrete)
    trials = speech_of([[random(n, n, 4) + 50, random(0, 10, 4) + 50] for n in (1, 300, 10, 10, 5000)])
    whole = models.score(trials, CPU)
    assert_close(models.select(slice(60, 62)).score(trials.select(slice(2, 3)), CPU), whole[2:3, 60:62])
    monkeypatch.setattr(hmm, "workspace", lambda device: 3000)
    assert_close(models.score(trials, CPU), whole)


@each_trainer
@given(
    st.lists(st.lists(st.integers(1, 90), min_size=1, max_size=3), min_size=1, max_size=3),
    st.integers(1, 40),
    st.sampled_from([0, 1, 100]),
    st.sampled_from([0.01, 0.4]),
)
def test_training_never_gets_worse_and_ignores_the_rest_of_the_batch(make, lengths, size, scale, floor):
    speech = speech_of([[random(n + s, n, 3).cumsum(0) * scale + 9 for n in own] for s, own in enumerate(lengths)])
    trainer = make(size, iterations=8, tolerance=0, variance_floor=floor, weight_floor=floor)
    losses = []
    shared = trainer.fit_shared(speech, CPU)
    models = trainer.fit(speech, shared, CPU, losses)
    assert (torch.stack(losses).diff(dim=0) <= 1e-4).all()
    alone = trainer.fit(speech.select(slice(-1, None)), shared, CPU, [])
    for name, values in models.stacked.items():
        assert values.isfinite().all() and torch.equal(values[-1], alone.stacked[name][0])
        if name != "means":
            assert (values > 0).all() and (name == "variances" or (values.sum(-1) - 1).abs().max() < 1e-5)
    assert trainer.restore(models.stacked, shared).score(speech, CPU).isfinite().all()


@each_trainer
def test_back_ends_train_alike_and_report_the_true_likelihood(backend, make):
    kernels, device = backend
    truth = random_hmms(2, 2, 1, 3)
    trainer = make(4, iterations=3, tolerance=0)
    speakers = [[truth.sample(n, s, n)[0] * 7 for n in (60, 3, 40)] for s in range(2)]
    speech = speech_of(speakers)
    losses = []
    shared = trainer.fit_shared(speech, CPU)
    models = trainer.fit(speech_of(speakers, device), {k: v.to(device) for k, v in shared.items()}, kernels, [])
    assert_close(models.to("cpu").stacked, trainer.fit(speech, shared, CPU, []).stacked, rtol=1e-3, atol=1e-3)
    make(4, iterations=4, tolerance=0).fit(speech, shared, CPU, losses)
    if isinstance(models, Mixtures):
        expected = models.score(speech_of(speakers, device), kernels).diagonal().tolist()
    else:
        expected = [sum(models.decode(x, s)[1] for x in own) / sum(map(len, own)) for s, own in enumerate(speakers)]
    assert (-losses[-1]).tolist() == pytest.approx(expected, rel=1e-4)


def separate_states():
    start = [0.7, 0.2, 0.1]
    transitions = [[0.8, 0.15, 0.05], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]]
    means = torch.tensor([[0.0, 0], [5, 5], [40, 40], [45, 45], [80, 80], [85, 85]]).view(1, 3, 2, 2)
    weights = torch.tensor([[[0.3, 0.7], [0.5, 0.5], [0.8, 0.2]]])
    variances = torch.linspace(0.5, 1.5, 12).view_as(means)
    return MixtureHMMs(torch.tensor([start]), torch.tensor([transitions]), weights, means, variances)


def test_an_hmm_refitted_on_its_samples_recovers_its_parameters():
    truth = separate_states()
    recordings, paths = zip(*(truth.sample(12, seed=seed) for seed in range(1500)))
    assert torch.equal(truth.decode(recordings[0])[0], paths[0])
    fitted = HMM(6, states=3, **LOW_FLOORS).fit_recordings([recordings])
    order = fitted.means[0, :, 0, 0].argsort()
    inner = order[:, None], fitted.means[0, order, :, 0].argsort()
    # Recordings this short would show it if a transition were counted across their boundaries.
    assert_close(fitted.transitions[0][order][:, order], truth.transitions[0], rtol=0, atol=0.015)
    assert_close(fitted.start[0, order], truth.start[0], rtol=0, atol=0.03)
    for name, tolerance in (("weights", 0.02), ("means", 0.1), ("variances", 0.2)):
        assert_close(fitted.stacked[name][0][inner], truth.stacked[name][0], rtol=0, atol=tolerance)


def test_a_discrete_hmm_refitted_on_its_samples_recovers_its_parameters():
    mixed = separate_states()
    weights = torch.block_diag(*mixed.weights[0])[None]
    codebook = mixed.means.view(6, 2)
    truth = DiscreteHMMs(mixed.start, mixed.transitions, weights, shared={"codebook": codebook})
    fitted = HMM(6, states=3, emissions="discrete", **LOW_FLOORS).fit_recordings([[truth.sample(20_000)[0]]])
    codewords = fitted.shared["codebook"][:, 0].argsort()
    order = fitted.weights[0][:, codewords].argmax(1).argsort()
    assert_close(fitted.shared["codebook"][codewords], codebook, rtol=0, atol=1e-3)
    assert_close(fitted.transitions[0][order][:, order], truth.transitions[0], rtol=0, atol=0.02)
    assert_close(fitted.weights[0][order][:, codewords], weights[0], rtol=0, atol=0.02)


def test_a_mixture_refitted_on_its_samples_recovers_its_parameters():
    states = separate_states()
    truth = MixtureHMMs(
        torch.ones(1, 1), torch.ones(1, 1, 1), states.weights[:, :1], states.means[:, :1] + 1e3, states.variances[:, :1]
    )
    fitted = GMM(2, **LOW_FLOORS).fit(speech_of([[truth.sample(30_000)[0]]]), {}, CPU, [])
    for name, values in fitted.stacked.items():
        assert_close(values[0, fitted.weights[0].argsort()], truth.stacked[name][0, 0], rtol=0, atol=0.03)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=6).filter(any), st.sampled_from([0.01, 0.5, 0.9]))
def test_floored_shares_are_the_constrained_maximum(counts, floor):
    counts = torch.tensor(counts).double()
    size = len(counts)
    divisor = scipy.optimize.brentq(lambda z: float((counts / z).clamp(min=floor / size).sum()) - 1, 1e-3, 1e6)
    assert_close(floored_shares(counts, floor), (counts / divisor).clamp(min=floor / size).float())


@pytest.mark.parametrize(
    "call",
    [
        lambda: HMM().fit_recordings([]),
        lambda: HMM().fit_recordings([[random(0, 5, 2)], []]),
        lambda: HMM().fit_recordings([[random(0, 5, 2), random(0, 5, 3)]]),
        lambda: HMM().fit_recordings([random(0, 5, 2)]),
        lambda: HMM().fit_recordings([[random(0, 5, 2).log()]]),
        lambda: separate_states().decode(random(0, 5, 3)),
        lambda: separate_states().decode(random(0, 5, 2), speaker=1),
        lambda: separate_states().sample(0),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(TorchVQError):
        call()


@pytest.mark.parametrize(
    "arguments",
    ["gmm codebook=65536", "gmm model.variance_floor=0", "hmm model.states=1000000", "hmm model.emissions=neural"],
)
def test_a_wrong_setting_is_refused(command, arguments):
    command("train", *f"model={arguments}".split()).refused(arguments.split()[1])


@pytest.mark.parametrize(("model", "documented"), [("gmm", 663), ("hmm", 653)])
def test_accuracy_on_real_speech(command, data, model, documented):
    command("train", f"model={model}", "data=folder", f"data.root={data}/speechocean", "run=run").succeeded()
    command("evaluate", "run=run").succeeded()
    assert metrics_of("run")["trials"] == 750
    assert metrics_of("run")["correct"] >= documented - 8  # Another machine's rounding tips a few close calls.
