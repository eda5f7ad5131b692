"""Places a simplex by its faces, which finds materials that no pixel shows pure.

The model is pixel = Σ amount · vertex + white noise of variance 1, where each amount is zero or else exponential.
Maximising its likelihood is minimum-volume unmixing that knows how far noise carries pixels past a face. The amounts
are integrated out by expectation propagation with variances shared between pixels, and each face takes a Newton step.
"""

from typing import NamedTuple

import numpy as np

from cubefactor.tasks.unmixing.archetypes import cone_fit

# Few pixels touch a sharp face, which makes the likelihood rough. So amounts are blurred by noise, less and less.
_BLURS = np.concatenate([np.full(3, 0.05), np.geomspace(0.05, 0.003, 25), np.full(15, 0.003)])
_WARM_UP = 3  # rounds before the faces move
_AVERAGED = 10  # the last rounds
_DAMPING = 0.5
_STEP = 0.7
_LONGEST_STEP = 0.05


class _Prior(NamedTuple):
    absent: np.ndarray  # (k, 1): the chance that an amount is zero
    scale: np.ndarray  # (k, 1): its mean otherwise


def fit_faces(pixels: np.ndarray, vertices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Refine (k, k) `vertices` on (pixel, k) `pixels`. Each vertex keeps its first coordinate, and so its scale."""
    count, k = pixels.shape
    identity, first = np.eye(k), vertices
    amounts = cone_fit(pixels, vertices)[0]
    prior = _Prior(np.full((k, 1), 0.5), amounts.mean(axis=1, keepdims=True) + 1e-6)
    # The Gaussian that stands in for the prior, by its precision and its precision times mean.
    precision = 1 / (amounts.var(axis=1, keepdims=True) + 1e-6)
    shift = prior.scale * precision
    jitter = first.T @ rng.standard_normal((k, count))
    visited = []
    for number, blur in enumerate(_BLURS):
        whitened = np.linalg.solve(identity + blur**2 * first.T @ first, vertices.T).T
        gram = whitened @ vertices.T
        covariance = np.linalg.inv(gram + np.diagflat(precision))
        mean = covariance @ (whitened @ (pixels.T + blur * jitter) + shift)
        variance = covariance.diagonal()[:, None]

        # What the pixel and the other amounts say of each amount, and then what the true prior makes of that.
        doubt = 1 / np.maximum(1 / variance - precision, 1e-6)
        hint = (mean / variance - shift) * doubt
        belief, belief_variance, prior = _weigh_with_prior(hint, doubt, prior)

        if number >= _WARM_UP:
            # The gradient of the log likelihood by `tilt`, where vertices become (I + tilt) · vertices.
            gain, surprise = covariance / variance.T, belief - mean
            spread = (belief_variance - variance + surprise**2).sum(axis=1)
            knock_on = gain @ surprise
            gradient = (mean + knock_on) @ (precision * mean - shift).T
            gradient -= (count * covariance + mean @ knock_on.T + (gain * spread) @ gain.T) @ gram
            contact = np.clip(1 - belief_variance / doubt, 0, 1) / doubt + 1 / np.sqrt(doubt)
            moved = (identity + _newton_tilt(gradient, belief, contact)) @ vertices
            vertices = moved * (first[:, :1] / moved[:, :1])
            visited.append(vertices)

        wanted = np.maximum(1 / belief_variance.mean(axis=1, keepdims=True) - 1 / doubt, 0.1 / prior.scale**2)
        shift = shift + _DAMPING * (belief * (wanted + 1 / doubt) - hint / doubt - shift)
        precision = precision + _DAMPING * (wanted - precision)
    return np.mean(visited[-_AVERAGED:], axis=0)


def _weigh_with_prior(hint: np.ndarray, doubt: np.ndarray, prior: _Prior) -> tuple[np.ndarray, np.ndarray, _Prior]:
    """The mean and variance of amounts seen as `hint` with noise of variance `doubt`, and the prior that they imply."""
    from scipy.special import erfcx

    deviation = np.sqrt(doubt)
    z = np.maximum(hint / deviation - deviation / prior.scale, -1e3)
    hazard = np.sqrt(2 / np.pi) / erfcx(np.minimum(z, 20) / -np.sqrt(2))  # φ(z) / Φ(z)
    absent = prior.absent
    for _ in range(3):
        present = 1 / (1 + absent / (1 - absent) * prior.scale / deviation * hazard)
        absent = np.clip(1 - present.mean(axis=1, keepdims=True), 1e-3, 1 - 1e-3)
    if_present = deviation * (z + hazard)
    mean = present * if_present
    variance = np.maximum(present * (doubt + deviation * z * if_present) - mean**2, 1e-9 * doubt)
    return mean, variance, _Prior(absent, mean.sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True))


def _newton_tilt(gradient: np.ndarray, amounts: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """Column i moves the face opposite vertex i. Its curvature comes from the pixels in `contact` with that face."""
    k, count = amounts.shape
    tilt = np.zeros((k, k))
    for face in range(k):
        others = np.flatnonzero(np.arange(k) != face)
        curvature = (amounts * contact[face]) @ amounts.T + count * np.eye(k)
        tilt[others, face] = np.linalg.solve(curvature[np.ix_(others, others)], gradient[others, face])
    return _STEP * tilt / np.maximum(np.abs(tilt).max(axis=0) / _LONGEST_STEP, 1)
