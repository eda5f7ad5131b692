"""Places a simplex by its faces, which finds materials that no pixel shows pure.

The model is pixel = Σ amount · vertex + white noise of variance 1, where each amount is zero or else exponential.
Maximising its likelihood is minimum-volume unmixing that knows how far noise carries pixels past a face. The amounts
are integrated out by expectation propagation with variances shared between pixels, and each face takes a Newton step.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.unmixing.archetypes import cone_fit

# Few pixels touch a sharp face, which makes the likelihood rough. So amounts are blurred by noise, less and less.
_BLURS = np.concatenate([np.full(3, 0.05), np.geomspace(0.05, 0.003, 25), np.full(15, 0.003)])
_WARM_UP = 3  # rounds before the faces move
_AVERAGED = 10  # the last rounds
_DAMPING = 0.5
_STEP = 0.7
_LONGEST_STEP = 0.05
_CURVATURE_EVERY = 4  # rounds; it costs k times as much as the rest of one, and only sizes the step
_TABLE_REACH, _TABLE_STEPS = 12, 256  # the hazard is tabulated this far either side of zero, in steps a unit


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
            if (number - _WARM_UP) % _CURVATURE_EVERY == 0:
                contact = np.clip(1 - belief_variance / doubt, 0, 1) / doubt + 1 / np.sqrt(doubt)
                compliances = _inverse_curvatures(belief, contact)
            moved = (identity + _newton_tilt(gradient, compliances)) @ vertices
            vertices = moved * (first[:, :1] / moved[:, :1])
            visited.append(vertices)

        wanted = np.maximum(1 / belief_variance.mean(axis=1, keepdims=True) - 1 / doubt, 0.1 / prior.scale**2)
        shift = shift + _DAMPING * (belief * (wanted + 1 / doubt) - hint / doubt - shift)
        precision = precision + _DAMPING * (wanted - precision)
    return np.mean(visited[-_AVERAGED:], axis=0)


def _weigh_with_prior(hint: np.ndarray, doubt: np.ndarray, prior: _Prior) -> tuple[np.ndarray, np.ndarray, _Prior]:
    """The mean and variance of amounts seen as `hint` with noise of variance `doubt`, and the prior that they imply."""
    mean, variance = np.empty_like(hint), np.empty_like(hint)
    absent, scale = prior.absent.copy(), prior.scale.copy()
    _weigh_rows(hint, doubt, _hazards(), absent, scale, mean, variance)
    return mean, variance, _Prior(absent, scale)


@cache
def _hazards() -> np.ndarray:
    """φ(z) / Φ(z) on an even grid."""
    grid = np.arange(-_TABLE_REACH * _TABLE_STEPS, _TABLE_REACH * _TABLE_STEPS + 2) / _TABLE_STEPS
    return np.sqrt(2 / np.pi) * np.exp(-(grid**2) / 2) / [math.erfc(-z / math.sqrt(2)) for z in grid.tolist()]


@kernel
def _weigh_rows(
    hint: np.ndarray,
    doubt: np.ndarray,
    hazards: np.ndarray,
    absent: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
) -> None:
    k, count = hint.shape
    z, hazard, present = np.empty(count), np.empty(count), np.empty(count)
    for j in range(k):
        noise = doubt[j, 0]
        deviation = np.sqrt(noise)
        per_deviation, drag = 1 / deviation, deviation / scale[j, 0]
        for i in range(count):
            z[i] = at = max(-1e3, hint[j, i] * per_deviation - drag)
            if at > -_TABLE_REACH:
                place = (min(at, _TABLE_REACH) + _TABLE_REACH) * _TABLE_STEPS
                below = np.uint32(place)
                hazard[i] = hazards[below] + (place - below) * (hazards[below + 1] - hazards[below])
            else:  # Laplace's continued fraction
                hazard[i] = -at - 1 / (at + 2 / (at + 3 / (at + 4 / at)))
        expected = 0.0
        for _ in range(3):
            odds, expected = absent[j, 0] / (1 - absent[j, 0]) / drag, 0.0
            for i in range(count):
                present[i] = 1 / (1 + odds * hazard[i])
                expected += present[i]
            absent[j, 0] = min(max(1 - expected / count, 1e-3), 1 - 1e-3)
        total = 0.0
        for i in range(count):
            if_present = deviation * (z[i] + hazard[i])
            mean[j, i] = value = present[i] * if_present
            variance[j, i] = max(present[i] * (noise + deviation * z[i] * if_present) - value**2, 1e-9 * noise)
            total += value
        scale[j, 0] = total / expected


def _inverse_curvatures(amounts: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """(face, k, k). The curvature of the face opposite vertex i comes from the pixels in `contact` with it."""
    k, count = amounts.shape
    amounts = np.where(amounts > 1e-9, amounts, 0).astype(np.float32)  # subnormal products are slow
    inverses = np.zeros((k, k, k))
    for face, touching in enumerate(np.sqrt(contact, dtype=np.float32)):
        others = np.ix_(*[np.arange(k) != face] * 2)
        weighted = amounts * touching
        inverses[face][others] = np.linalg.inv((weighted @ weighted.T + count * np.eye(k))[others])
    return inverses


def _newton_tilt(gradient: np.ndarray, inverse_curvatures: np.ndarray) -> np.ndarray:
    """Column i moves the face opposite vertex i."""
    tilt = np.einsum("fij,jf->if", inverse_curvatures, gradient)
    return _STEP * tilt / np.maximum(np.abs(tilt).max(axis=0) / _LONGEST_STEP, 1)
