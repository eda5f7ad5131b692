"""PNMF and PAPNMF against the paper's equations."""

import numpy as np
import pytest
from scipy.io import loadmat

import cubefactor
from tests.references import distance, mixture, papnmf_rounds, pnmf_rounds, random_start

ROUNDS = {"pnmf": pnmf_rounds, "papnmf": papnmf_rounds}


def assert_follows_the_paper(method, data, k, rounds):
    start = random_start(data, k)
    x = data.T.astype(float)
    paper = ROUNDS[method](x, start[0].T.astype(float), start[1].astype(float))
    errors, steps = [], []
    for number, (w, s, alphas) in zip(range(1, rounds + 1), paper, strict=False):
        errors.append(np.linalg.norm(x - w @ s) / np.linalg.norm(x))
        steps.append(alphas)
        if number in (1, 2, 5, rounds):
            result = cubefactor.nmf(data, k, method=method, init=start, max_iter=number, tol=0, block_size="200kB")
            assert distance(result.basis, w.T) < 2e-5
            assert distance(result.coefficients, s) < 2e-5
    np.testing.assert_allclose(result.error, errors, rtol=1e-4)
    if method == "papnmf":
        np.testing.assert_allclose(np.c_[result.coefficient_step, result.basis_step], steps, rtol=1e-9)


@pytest.mark.parametrize("method", ROUNDS)
@pytest.mark.parametrize("shape", [(1501, 67, 5), (333, 9, 1), (70, 130, 13)])
def test_rounds_follow_the_paper(method, shape):
    assert_follows_the_paper(method, mixture(*shape), shape[2], rounds=25)


@pytest.mark.parametrize("method", ROUNDS)
def test_rounds_follow_the_paper_on_a_real_scene(method, data):
    pixels = loadmat(data / "unmixing/jasper/jasperRidge2_R198.mat")["Y"].T[::5].astype(np.float32) / 5000
    assert_follows_the_paper(method, pixels, 4, rounds=15)


def test_the_first_step_size_is_soon_forgotten():
    data = mixture(800, 40, 4)
    runs = [
        cubefactor.nmf(data, 4, method="papnmf", init=random_start(data, 4), step_size=size, max_iter=8, tol=0)
        for size in (1e-4, 1e-2, 1)
    ]
    for run in runs[1:]:
        np.testing.assert_allclose(run.basis_step, runs[0].basis_step, rtol=1e-9)
