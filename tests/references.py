"""The PNMF paper in plain float64 and its own notation (x is bands x pixels), and data to try it on."""

import numpy as np


def mixture(samples, features, k, *, noise=0.01, seed=0):
    random = np.random.default_rng(seed)
    clean = random.dirichlet(np.full(k, 0.4), samples) @ (0.05 + random.random((k, features)))
    return np.abs(clean + noise * random.standard_normal(clean.shape)).astype(np.float32)


def random_start(data, k, seed=1):
    random = np.random.default_rng(seed)
    return random.random((k, data.shape[1]), np.float32) * np.float32(2 / k), random.random((k, len(data)), np.float32)


def pnmf_rounds(x, w, s):
    """Eq. 6."""
    while True:
        s = s * (w.T @ x) / (w.T @ w @ s + 1e-8)
        w = w * (x @ s.T) / (w @ s @ s.T + 1e-8)
        yield w, s, ()


def papnmf_rounds(x, w, s, alpha=0.001):
    """Eq. 7 to 12, with the search of the paper's reference 14."""
    alpha_s = alpha_w = alpha
    while True:
        s, alpha_s = _gradient_step(x, w, s, alpha_s)
        w_transposed, alpha_w = _gradient_step(x.T, s.T, w.T, alpha_w)
        w = w_transposed.T
        yield w, s, (alpha_s, alpha_w)


def _gradient_step(x, w, s, alpha, beta=0.1, sigma=0.01):
    gradient = w.T @ w @ s - w.T @ x

    def moved(alpha):
        return np.maximum(s - alpha * gradient, 0)

    def sufficient(alpha):
        d = moved(alpha) - s
        return (1 - sigma) * np.vdot(gradient, d) + np.vdot(d, w.T @ w @ d) / 2 <= 0

    if sufficient(alpha):
        while sufficient(alpha / beta) and (moved(alpha / beta) != moved(alpha)).any():
            alpha /= beta
    while not sufficient(alpha):
        alpha *= beta
    return moved(alpha), alpha


def relative_error(data, result):
    data = np.asarray(data, np.float64)
    model = result.coefficients.values.T.astype(np.float64) @ result.basis.values
    return np.linalg.norm(data - model) / np.linalg.norm(data)


def distance(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - np.asarray(expected)) / np.linalg.norm(np.asarray(expected))


def svd_bound(data, k):
    values = np.linalg.svd(np.asarray(data, np.float64), compute_uv=False)
    return np.linalg.norm(values[k:]) / np.linalg.norm(values)
