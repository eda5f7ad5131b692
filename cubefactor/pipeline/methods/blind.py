"""Blind unmixing as a method of the loop: the first round searches a pool of pixels, and later ones see them all."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.pipeline.compute.runtime import log
from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.loop import Round
from cubefactor.pipeline.results import variable
from cubefactor.pipeline.settings.unmix import UnmixSettings
from cubefactor.tasks.draws import uniform
from cubefactor.tasks.unmixing import refining
from cubefactor.tasks.unmixing.abundances import Unmixer
from cubefactor.tasks.unmixing.counting import Count, count_materials
from cubefactor.tasks.unmixing.pool import Lottery, Pool, find_background, screen_pool
from cubefactor.tasks.unmixing.search import Search

_NEGLIGIBLE_NOISE = 0.05  # of the signal; a band with less keeps its full weight in the maps
_NOTHING = np.empty(0)
_EVIDENCE = {  # the fields of a Candidate after k
    "candidate_power": ("power along the k-th axis, relative to the most that noise gives", "1"),
    "candidate_misfit": ("root mean square angle between pixels and model", "rad"),
    "candidate_distinctness": ("least angle from an endmember to the mixtures of the others", "rad"),
    "candidate_stability": ("mean share of starts that found each endmember", "1"),
}


class Model(NamedTuple):
    endmembers: np.ndarray = _NOTHING  # (k, good band); empty until the search has run
    band_weights: np.ndarray = _NOTHING
    stability: np.ndarray = _NOTHING
    is_simplex: bool = False
    signal_rank: int = 0
    limits: np.ndarray = _NOTHING  # beyond which a pixel has no say
    candidates: np.ndarray = _NOTHING  # (candidate, field); empty if k was given
    runners_up: np.ndarray = _NOTHING

    def evidence(self) -> dict[str, xr.Variable]:
        if not len(self.candidates):
            return {}
        ks, *columns = self.candidates.T
        described = zip(_EVIDENCE.items(), columns, strict=True)
        variables = {name: variable(["candidate_k"], column, *words) for (name, words), column in described}
        return variables | {"candidate_k": variable(["candidate_k"], ks.astype(int), "number of materials")}

    def attributes(self) -> dict[str, Any]:
        found = {"mixing": "simplex" if self.is_simplex else "natural", "signal_rank": self.signal_rank}
        if not len(self.candidates):
            return found
        return found | {"k_estimated": len(self.endmembers), "k_runners_up": self.runners_up.tolist()}


class BlindUnmixing:
    model_type = Model

    def __init__(self, matrix: Matrix, settings: UnmixSettings) -> None:
        self._matrix, self._settings = matrix, settings

    def start(self) -> tuple[Model, None]:
        return Model(), None

    def advance(self, model: Model, states: States | None) -> Round:
        matrix = self._matrix
        if not len(model.endmembers):
            model = self._search()
            squares = Unmixer.of(model.endmembers, model.band_weights).layers(matrix.sample)[1]
            return Round(model, None, {"error": np.sqrt(squares / np.square(matrix.sample, dtype=float).sum())})
        unmixer = Unmixer.of(model.endmembers, model.band_weights)
        sums = matrix.reduce(_sum_block, unmixer, model.limits, model.is_simplex)
        model = model._replace(endmembers=refining.refine(unmixer, sums, model.is_simplex))
        return Round(model, None, {"error": np.sqrt(sums.squared_error / matrix.energy)})

    def _search(self) -> Model:
        settings, pool = self._settings, self._gather()
        if len(pool.pixels) < (settings.k or 1):
            raise InputError(f"only {len(pool.pixels)} pixel(s) hold a spectrum that is mostly above zero")
        search = Search(pool, settings.seed, self._matrix.runtime.engine.map, settings.starts)
        count = Count(settings.k, [], []) if settings.k else count_materials(search)
        if not settings.k:
            log.info("Estimated %d material(s); also plausible: %s", count.k, count.runners_up)
        found = search.find(count.k)
        spectra = np.maximum(found.spectra, 0)
        order = np.argsort(-spectra.sum(axis=1), kind="stable")  # unlike abundance, this holds from scene to scene
        unmixer = Unmixer.of(spectra[order], pool.subspace.band_weights(_NEGLIGIBLE_NOISE))
        return Model(
            unmixer.endmembers,
            unmixer.weights,
            found.stability[order],
            found.is_simplex,
            pool.subspace.rank,
            refining.plausible_limits(unmixer, pool.pixels[pool.trust > 0.5]),
            np.array(count.candidates),
            np.array(count.runners_up, int),
        )

    def _gather(self) -> Pool:
        """All pixels if they are few. Otherwise one pass draws some, with better chances for unusual ones."""
        matrix = self._matrix
        background = find_background(matrix.sample)
        if len(matrix.sample) == matrix.samples:
            return screen_pool(matrix.sample, np.ones(matrix.samples), background)
        lottery = Lottery.of(background, matrix.sample, matrix.samples)
        drawn = matrix.reduce(_draw_from_block, lottery, self._settings.seed)
        index, pixels, chances = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        order = np.argsort(index)  # so that blocks have no bearing on the result
        return screen_pool(pixels[order], 1 / chances[order].astype(float), background)


def _draw_from_block(block: Block, lottery: Lottery, seed: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    lots = uniform(block.index, seed, 2)
    rows = np.arange(len(lots))
    if lottery.best_chance < 0.25:  # in a large cube most pixels lose without a closer look
        rows = rows[lots < lottery.best_chance]
    chances = lottery.chances(block.values if len(rows) == len(lots) else block.values[rows])
    won = lots[rows] < chances
    return [(block.index[rows[won]], block.values[rows[won]], chances[won])]


def _sum_block(block: Block, unmixer: Unmixer, limits: np.ndarray, is_simplex: bool) -> refining.Sums:
    return refining.sum_block(block.values, unmixer, limits, is_simplex)
