"""Each primitive, on each back end, against a naive float64 formula."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from support import random
from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels, reference
from torchvq.kernels.cpu.backend import CpuKernels
from torchvq.kernels.precision import NEGLIGIBLE, Origin
from torchvq.kernels.reference import Cells

lengths = st.lists(st.integers(0, 150), min_size=1, max_size=3).filter(any)
widths = st.sampled_from([1, 2, 11, 12, 16, 31, 33, 70])
LOOSE = {"rtol": 1e-4, "atol": 1e-4}


def naive_distances(rows, codebooks, p=2):
    return (rows.double()[:, None, None] - codebooks.double()).norm(p, dim=3).amin(2)


def distances(backend, rows, offsets, codebooks, **options):
    kernels, device = backend
    codebooks = codebooks.to(device)
    return kernels.distances(rows.to(device), offsets, codebooks, Origin.of(codebooks), **options).cpu().double()


@given(lengths, widths, st.integers(1, 70), st.sampled_from([0, 500, -1e5]), st.sampled_from([1, 1e-25, 1e25]))
def test_distortion_at_any_shape_offset_and_scale(backend, lengths, width, size, offset, scale):
    frames = Ragged.pack([(random(u, n, width) + offset) * scale for u, n in enumerate(lengths)])
    codebooks = (random(9, 3, size, width) + offset) * scale
    expected = frames.with_rows(naive_distances(frames.rows, codebooks)).reduce("sum")
    assert_close(distances(backend, frames.rows, frames.offsets, codebooks), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("cityblock", [False, True])
def test_distances_of_single_frames(backend, cityblock):
    rows, codebooks = random(0, 140, 12), random(1, 3, 21, 12)
    expected = naive_distances(rows, codebooks, 1 if cityblock else 2)
    assert_close(distances(backend, rows, None, codebooks, cityblock=cityblock), expected, rtol=1e-5, atol=0)


def test_frames_on_or_near_codewords_of_far_apart_speakers(backend):
    codebooks = random(0, 3, 40, 12) + 1e4 * random(1, 3, 1, 12)
    rows = torch.cat([codebooks[0], codebooks[1] + 0.01 * random(2, 40, 12)])
    assert_close(distances(backend, rows, None, codebooks), naive_distances(rows, codebooks), rtol=1e-5, atol=0)


def test_one_huge_frame_does_not_blur_the_others(backend):
    rows, codebooks = random(0, 50, 12), random(1, 2, 16, 12)
    rows[0] *= 1e7
    assert_close(distances(backend, rows, None, codebooks), naive_distances(rows, codebooks), rtol=1e-5, atol=0)


def test_sequences_that_cross_chunks(backend, monkeypatch):
    monkeypatch.setattr(reference, "workspace", lambda device: 20_000)
    monkeypatch.setattr(sys.modules[type(backend[0]).__module__], "workspace", reference.workspace, raising=False)
    frames = Ragged.pack([random(u, n, 30) for u, n in enumerate([5, 0, 2500, 1, 700, 0])])
    codebooks = random(9, 2, 16, 30)
    expected = frames.with_rows(naive_distances(frames.rows, codebooks)).reduce("sum")
    assert_close(distances(backend, frames.rows, frames.offsets, codebooks), expected, rtol=1e-5, atol=0)


def test_threads_share_a_large_job():
    frames, codebooks = Ragged.pack([random(u, 1 + 37 * u, 12) for u in range(30)]), random(9, 50, 64, 12)
    cpu = torch.device("cpu")
    for offsets in (frames.offsets, None):
        fused, plain = (distances((k, cpu), frames.rows, offsets, codebooks) for k in (CpuKernels(), Kernels()))
        assert_close(fused, plain, rtol=2e-5, atol=0)


@given(lengths, widths, st.integers(1, 70), st.sampled_from([0.1, 1, 30]), st.booleans())
def test_log_sum_exp(backend, lengths, width, size, scale, summed):
    kernels, device = backend
    frames = Ragged.pack([random(u, n, width) * scale for u, n in enumerate(lengths)])
    weights, biases = random(8, 2, size, width), random(9, 2, size) * 10 - 200 * max(1, scale)
    expected = (torch.einsum("nk,smk->nsm", frames.rows.double(), weights.double()) + biases).logsumexp(2)
    expected = frames.with_rows(expected).reduce("sum") if summed else expected
    offsets = frames.offsets if summed else None
    actual = kernels.log_sum_exp(frames.rows.to(device), offsets, weights.to(device), biases.to(device))
    assert_close(actual.cpu().double(), expected, rtol=1e-5, atol=0)


@given(st.lists(st.integers(1, 150), min_size=2, max_size=3), widths, st.integers(1, 70), st.sampled_from([1, 1e-4]))
def test_lloyd_step(backend, lengths, width, size, spread):
    kernels, device = backend
    frames = Ragged.pack([(random(u, n, width) * spread / 5 + 0.3).to(device) for u, n in enumerate(lengths)])
    before = (random(9, len(lengths), size, width) * spread / 5 + 0.3).to(device)
    after, cells = before.clone(), Cells.allocate(frames, size, 1)
    kernels.lloyd_steps(frames, after, torch.arange(len(lengths), device=device) != 0, cells, 0)
    assert torch.equal(after[0], before[0])
    for s, (x, labels) in list(enumerate(zip(frames, frames.with_rows(cells.labels.long()))))[1:]:
        squares = (x.double()[:, None] - before[s]).square().sum(2)
        chosen = squares[torch.arange(len(x)), labels]
        assert chosen.sum() <= squares.amin(1).sum() * (1 + 1e-4)
        assert_close(cells.totals[1, s].double(), chosen.sum(), rtol=2e-3, atol=0)
        assert cells.counts[s].tolist() == labels.bincount(minlength=size).tolist()
        assert cells.empty[s] == size - len(labels.unique())
        means = [x[labels == m].double().mean(0) if m in labels else before[s, m].double() for m in range(size)]
        assert_close(after[s].double(), torch.stack(means), rtol=0, atol=2e-7)


@given(st.integers(0, 999), widths, st.sampled_from([3, 40, 120]))
def test_many_lloyd_steps_in_one_call_equal_those_taken_singly(seed, width, size):
    """Late steps search only the codewords that moved. A call's first step searches them all."""
    kernels, frames = CpuKernels(), Ragged.pack(random(seed, 2, 700, width))
    together, singly = (frames.rows.view(2, 700, width)[:, :size].clone() for _ in range(2))
    cells = Cells.allocate(frames, size, 30)
    kernels.lloyd_steps(frames, together, torch.ones(2, dtype=torch.bool), cells, 0)
    for step in range(int(cells.steps.max())):
        single = Cells.allocate(frames, size, 1)
        kernels.lloyd_steps(frames, singly, cells.steps > step, single, 0)
        assert_close(
            single.totals[1][cells.steps > step], cells.totals[step + 1][cells.steps > step], rtol=1e-3, atol=0
        )
    assert cells.steps.max() > 2
    assert_close(together, singly, rtol=0, atol=1e-5 if width > 2 else 0.1)


@given(lengths, widths, st.integers(1, 20))
def test_each_sequence_under_its_own_mixtures(backend, lengths, width, size):
    kernels, device = backend
    frames = Ragged.pack([random(u, n, width).to(device) for u, n in enumerate(lengths)])
    weights, biases = random(8, len(lengths), 3, size, width).to(device), random(9, len(lengths), 3, size).to(device)
    terms = [torch.einsum("nd,kmd->nkm", x.double(), w.double()) + b for x, w, b in zip(frames, weights, biases)]
    assert_close(kernels.own_log_sum_exp(frames, weights, biases), torch.cat(terms).logsumexp(2).float(), **LOOSE)


@given(lengths, widths, st.integers(1, 20), st.booleans())
def test_posterior_sums_under_own_mixtures_or_one_on_fewer_features(backend, lengths, width, size, common):
    kernels, device = backend
    frames = Ragged.pack([random(u, n, width).to(device) for u, n in enumerate(lengths)])
    count, aligned = (1, (width + 1) // 2) if common else (len(lengths), width)
    weights, biases = random(8, count, size, 2 * aligned).to(device) / 2, random(9, count, size).to(device)
    for u, (x, *found) in enumerate(zip(frames, *kernels.posterior_sums(frames, weights, biases))):
        x, own = x.double(), u % count
        terms = torch.cat([x[:, :aligned] ** 2, x[:, :aligned]], 1) @ weights[own].double().T + biases[own]
        posteriors = terms.softmax(1)
        expected = [posteriors.sum(0), posteriors.T @ torch.cat([x**2, x], 1), terms.logsumexp(1).sum()]
        assert_close(found, expected, check_dtype=False, **LOOSE)
        assert_close(kernels.posterior_sums(frames, weights, biases, squares=False)[1][u], found[1][:, width:])


@given(st.lists(st.integers(0, 400), min_size=1, max_size=3).filter(any), widths, st.integers(1, 20), st.booleans())
def test_posterior_moments(backend, lengths, width, size, fewer):
    kernels, device = backend
    frames = Ragged.pack([random(u, n, width + 3 * fewer).to(device) for u, n in enumerate(lengths)])
    aligned = (width + 1) // 2
    weights, biases = random(8, 1, size, 2 * aligned).to(device) / 2, random(9, 1, size).to(device)
    for x, found in zip(frames, kernels.posterior_moments(frames, weights, biases, width), strict=True):
        y = torch.nn.functional.pad(x[:, :width].double(), (0, 1), value=1.0)
        terms = torch.cat([y[:, :aligned] ** 2, y[:, :aligned]], 1) @ weights[0].double().T + biases
        assert_close(
            found.double(), torch.einsum("tm,ti,tj->mij", (terms.softmax(1) - NEGLIGIBLE).relu(), y, y), **LOOSE
        )


def every_path(emissions, log_start, log_transitions):
    """Each path through (T, K) log-likelihoods, and its log-probability."""
    steps, states = emissions.shape
    paths = torch.tensor(list(itertools.product(range(states), repeat=steps)))
    heard, moved = emissions.double()[torch.arange(steps), paths], log_transitions[paths[:, :-1], paths[:, 1:]]
    return paths, log_start[paths[:, 0]] + heard.sum(1) + moved.sum(1)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any), st.integers(1, 4), st.booleans())
def test_viterbi_and_forward_against_every_path(backend, lengths, states, left_to_right):
    kernels, device = backend
    emissions = Ragged.pack([random(u, n, states, 3) * 4 - 300 for u, n in enumerate(lengths)])
    moves = random(8, 3, states, states).exp()
    start, moves = random(9, 3, states).softmax(1), moves.triu() if left_to_right else moves
    moves /= moves.sum(2, keepdim=True)
    totals = kernels.forward(emissions.with_rows(emissions.rows.to(device)), start.to(device), moves.to(device)).cpu()
    for s, chain in enumerate(zip(start.log(), moves.log())):
        own = emissions.with_rows(emissions.rows[..., s].to(device))
        found, best = kernels.viterbi(own, *(part.expand(len(own), *part.shape).to(device) for part in chain))
        for u, (x, path) in enumerate(zip(own, own.with_rows(found))):
            paths, chances = every_path(x.cpu(), *chain) if len(x) else (torch.zeros(1, 0), torch.zeros(1))
            assert path.tolist() == paths[chances.argmax()].tolist()
            expected = [chances.max(), chances.logsumexp(0)]
            assert_close([best[u].cpu(), totals[u, s]], expected, rtol=1e-6, atol=0, check_dtype=False)


@pytest.mark.parametrize(("steps", "states"), [(8000, 3), (200, 300)])
def test_long_paths_and_many_states(steps, states):
    emissions = Ragged.pack(random(0, 2, steps, states) * 3 - 50)
    chain = random(1, 2, states).log_softmax(1), random(2, 2, states, states).log_softmax(2)
    fused, plain = (k.viterbi(emissions, *chain) for k in (CpuKernels(), Kernels()))
    assert_close(fused, plain, rtol=1e-6, atol=0)
    shared = emissions.with_rows(emissions.rows[..., None].expand(-1, -1, 2))
    fused, plain = (k.forward(shared, *map(torch.exp, chain)) for k in (CpuKernels(), Kernels()))
    assert_close(fused, plain, rtol=1e-6, atol=0)


def test_kmeans_plus_plus_picks_by_squared_distance(backend):
    kernels, device = backend
    frames, draws = (
        Ragged.pack([random(u, n, 5).to(device) for u, n in enumerate([100, 33, 64])]),
        np.linspace(0, 0.99, 9),
    )
    for x, picks in zip(frames, kernels.kmeans_plus_plus(frames, torch.from_numpy(draws[::-1].copy())).tolist()):
        weights = np.ones(len(x))
        for m, draw in enumerate(draws[::-1]):
            assert picks[m] == np.searchsorted(weights.cumsum(), draw * weights.sum(), "right")
            weights = naive_distances(x, x[None, picks[: m + 1]])[:, 0].square().cpu().numpy()


def check_lpc(backend, frames, order, **tolerance):
    (kernels, device), length = backend, frames.shape[1]
    lags = [np.correlate(x, x, "full")[length - 1 :][: order + 1] for x in frames.double().numpy()]
    expected = [*(scipy.linalg.solve_toeplitz(own[:-1], own[1:]) for own in lags), np.zeros(order)]
    found = kernels.lpc(torch.cat([frames, 0 * frames[:1]]).to(device), order)
    np.testing.assert_allclose(found.cpu(), expected, **tolerance)


@given(st.integers(1, 40), st.integers(20, 250), st.integers(1, 14))
def test_lpc_is_solved_in_float64(backend, count, length, order):
    check_lpc(backend, random(0, count, length).double(), order, atol=1e-10)


@given(st.integers(1, 12), st.integers(40, 300), st.integers(1, 35))
def test_float32_lpc_at_any_loudness(backend, count, length, order):
    frames = random(0, count, length).cumsum(1) * torch.logspace(-15, 15, count)[:, None]
    check_lpc(backend, frames, order, rtol=0, atol=1e-6)


def check_log_powers(backend, count, length, filters, width):
    kernels, device = backend
    frames = random(0, count, length) * torch.logspace(-8, 6, count)[:, None]
    bank, basis = random(1, filters, length // 2 + 1).clamp(min=0), random(2, filters, width) / filters
    logs = np.log(np.maximum(np.abs(np.fft.rfft(frames.double().numpy())) ** 2 @ bank.double().numpy().T, 1e-10))
    found = kernels.log_powers(frames.to(device), bank.to(device), 1e-10, basis.to(device) if width else None)
    np.testing.assert_allclose(found.cpu(), logs @ basis.double().numpy() if width else logs, rtol=0, atol=1e-5)


@given(st.integers(1, 70), st.integers(20, 500), st.integers(1, 50), st.sampled_from([0, 1, 12, 30]))
def test_log_powers(backend, count, length, filters, width):
    check_log_powers(backend, count, length, filters, width)


@pytest.mark.parametrize("length", [240, 331, 480, 512, 662, 1009, 1323, 1440, 5760])
def test_log_powers_at_the_frame_lengths_of_usual_rates_and_of_primes(backend, length):
    check_log_powers(backend, 3, length, 19, 0)


def test_each_bin_of_every_short_length():
    kernels = CpuKernels()
    for length in range(20, 300):
        frames = random(length, 2, length)
        magnitudes = kernels.log_powers(frames, torch.eye(length // 2 + 1), 1e-10).div(2).exp()
        np.testing.assert_allclose(magnitudes, np.abs(np.fft.rfft(frames.double().numpy())), rtol=0, atol=5e-5)


@given(
    st.sampled_from([0, 1, 33, 700]), st.sampled_from([20, 75, 240]), st.sampled_from([torch.float32, torch.float64])
)
def test_frames_are_cut_anywhere_and_keep_their_order(backend, count, length, dtype):
    kernels, device = backend
    samples, window = random(0, 1000).to(device, dtype), random(1, length).to(device, dtype)
    starts = (1000 - length - 37 * torch.arange(count, device=device)) % (1001 - length)
    expected = samples[starts[:, None] + torch.arange(length, device=device)] * window
    assert torch.equal(kernels.map_frames(torch.neg, samples, starts, window, length), -expected)


def run_script(name, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    done = subprocess.run([sys.executable, *name], env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_numba_kernels_on_a_processor_without_wide_vectors(tmp_path):
    arguments = ["-m", "pytest", "-q", __file__, Path(__file__).with_name("test_search.py"), "-k"]
    arguments += ["(numba or many_lloyd or all_distortions) and not without_wide"]
    assert "passed" in run_script(arguments, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
