from functools import partial

import neal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubefactor.pipeline.settings.nbmf import OCEAN_SAMPLERS
from cubefactor.tasks.draws import uniform
from cubefactor.tasks.samplers.anneal import Anneal, Walker
from cubefactor.tasks.samplers.auto import Auto
from cubefactor.tasks.samplers.enumeration import best_of_all
from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.ocean import Neal, Ocean, inverse_temperatures, spin_model
from cubefactor.tasks.samplers.schedule import Schedule
from cubefactor.tasks.samplers.targets import branching_seconds, highs_seconds
from tests.tasks.samplers.problems import least_misfits, misfits, mixtures, qubos_of

SEED = (0,)


def damaged(basis, flaw):
    rng = np.random.default_rng(1)
    if flaw == "zero":
        basis[::3] = 0
    elif flaw == "all zero":
        basis[:] = 0
    elif flaw == "duplicate":
        basis[1::2] = basis[0]
    elif flaw == "nearly collinear":
        basis[:] = rng.random((len(basis), 1)) * basis[0] + 1e-6 * basis
    elif flaw == "unequal":
        basis *= np.geomspace(1e-5, 1, len(basis))[:, None]
    elif flaw == "few features":
        basis[:, 3:] = 0
    return basis


@pytest.mark.parametrize(
    "flaw", ["none", "zero", "all zero", "duplicate", "nearly collinear", "unequal", "few features"]
)
@pytest.mark.parametrize("k", [1, 2, 4, 5, 7, 14, 16])
def test_exact_equals_brute_force(k, flaw):
    basis = damaged(mixtures(k, features=20)[0], flaw)
    rng = np.random.default_rng(k)
    data = rng.random((9, k)) @ basis + 0.01 * rng.standard_normal((9, 20))
    least = least_misfits(basis, data)
    for start in None, rng.integers(2, size=(k, 9), dtype=np.uint8):
        codes, tally = Exact().sample(qubos_of(basis, data), start, SEED)
        np.testing.assert_allclose(misfits(basis, data, codes), least, rtol=1e-7)
        assert tally.proved == 9
        codes, proved = Exact().branch(qubos_of(basis, data), start)
        np.testing.assert_allclose(misfits(basis, data, codes), least, rtol=1e-7)
        assert proved.all()


@given(st.integers(1, 9), st.integers(1, 200))
def test_every_code_is_tried_for_any_number_of_columns(k, samples):
    basis, data = mixtures(k, samples)
    np.testing.assert_allclose(misfits(basis, data, best_of_all(qubos_of(basis, data))), least_misfits(basis, data))


@given(st.integers(14, 15), st.integers(0, 1000), st.sampled_from([1e-30, 1, 1e30]))
def test_exact_equals_brute_force_in_any_units(k, seed, unit):
    basis, data = (unit * array for array in mixtures(k, samples=3, features=10, seed=seed))
    codes = Exact().sample(qubos_of(basis, data), None, SEED).codes
    np.testing.assert_allclose(misfits(basis, data, codes), least_misfits(basis, data), rtol=1e-9)


def test_a_search_that_runs_out_of_nodes_claims_only_what_it_proved():
    basis, data = mixtures(24, samples=200)
    qubos, start = qubos_of(basis, data), np.ones((24, 200), np.uint8)
    least = misfits(basis, data, Exact().search(qubos, None)[0])
    codes, proved = Exact(nodes=1000).search(qubos, start)
    found = misfits(basis, data, codes)
    assert 0 < proved.sum() < 200
    np.testing.assert_allclose(found[proved], least[proved])
    assert (found > least + 1e-9).any()
    assert (found <= misfits(basis, data, start)).all()


def test_a_search_with_hardly_any_nodes_is_still_as_good_as_an_anneal():
    basis, data = mixtures(60, samples=100)
    qubos = qubos_of(basis, data)
    searched, annealed = (sampler.sample(qubos, None, SEED).codes for sampler in (Exact(nodes=70), Anneal(reads=1)))
    assert misfits(basis, data, searched).sum() < 1.05 * misfits(basis, data, annealed).sum()


@pytest.mark.parametrize(
    ("sampler", "share"),
    [
        (Anneal(reads=30), 0.95),
        (Auto(), 1),
        (Neal(reads=30), 0.8),
        (Ocean(path="neal:SimulatedAnnealingSampler", reads=30), 0.8),
        (Ocean(path=OCEAN_SAMPLERS["path-integral"], reads=10), 0.5),
        (Ocean(path=OCEAN_SAMPLERS["tabu"], reads=2), 0.8),
        (Ocean(path="dimod:ExactSolver"), 1),
    ],
)
def test_samplers_find_optimal_codes(sampler, share):
    basis, data = mixtures(9, samples=21)
    codes = sampler.sample(qubos_of(basis, data), None, SEED).codes
    assert np.isclose(misfits(basis, data, codes), least_misfits(basis, data)).mean() >= share


@pytest.mark.parametrize("k", [17, 40, 70, 256])
def test_auto_recovers_planted_codes_at_any_rank(k):
    rng = np.random.default_rng(k)
    basis, planted = rng.random((k, 3 * k)) ** 4, rng.integers(2, size=(k, 20))
    qubos = qubos_of(basis, planted.T @ basis + 0.05 * rng.standard_normal((20, 3 * k)))
    for start in None, np.uint8(planted ^ (rng.random(planted.shape) < 0.05)):
        np.testing.assert_array_equal(Auto().sample(qubos, start, SEED).codes, planted)


def test_auto_anneals_the_columns_that_it_cannot_prove():
    basis, data = mixtures(24, samples=200)
    qubos, start = qubos_of(basis, data), np.zeros((24, 200), np.uint8)
    for nodes in 50, 4000:
        codes, tally = Auto(nodes=nodes).sample(qubos, start, SEED)
        assert tally.proved < 200
        assert qubos.energies(codes).sum() < qubos.energies(Exact(nodes=nodes).search(qubos, start)[0]).sum()
    assert not start.any()


@pytest.mark.parametrize(
    "kind", [Anneal, Neal, partial(Ocean, path="neal:Neal"), partial(Ocean, path=OCEAN_SAMPLERS["path-integral"])]
)
def test_a_short_reversal_remembers_its_start_and_a_full_one_forgets_it(kind):
    # Two wells of equal depth: the long row alone, or the two rows that add up to it.
    basis = np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
    qubos, start = qubos_of(basis, np.ones((1, 2))), np.uint8([[1], [0], [0]])

    def stays(reversal):
        sampler = kind(reads=1, reversal=reversal, sweeps=50)
        return np.mean([(sampler.sample(qubos, start, (seed,)).codes == start).all() for seed in range(60)])

    assert stays(0.05) > 0.95
    assert 0.2 < stays(1) < 0.8


def test_neal_gives_what_its_public_sampler_gives():
    qubos, start = qubos_of(*mixtures(30, samples=5)), np.zeros((30, 5), np.uint8)
    codes = Neal(reads=1, sweeps=10, reversal=0.7).sample(qubos, start, SEED).codes
    betas = inverse_temperatures(qubos, Schedule.reverse(0.7, 10).fractions(10))
    options = {"beta_schedule_type": "custom", "beta_schedule": betas, "initial_states": -np.ones((1, 30), np.int8)}
    for column, lot in enumerate(uniform(qubos.index, *SEED)):
        answer = neal.Neal().sample(spin_model(qubos[column : column + 1]), seed=int(lot * 2**31), **options)
        np.testing.assert_array_equal(codes[:, column], answer.record.sample[0] > 0)


def test_the_annealer_draws_from_the_boltzmann_distribution():
    basis, data = np.array([[1.0, 0.0], [0.6, 0.8]]), np.array([[0.7, 0.3]])
    qubos, rng = qubos_of(basis, data), np.random.default_rng(0)
    walker, unit = Walker(qubos), ((basis[0] - basis[1]) ** 2).sum()
    reads = np.hstack([walker.walk(np.zeros((2, 1)), np.full(10, 0.8), rng) for _ in range(4000)])
    weights = np.exp(-misfits(basis, data, np.array([[0, 1, 0, 1], [0, 0, 1, 1]])) / (0.8 * unit))
    np.testing.assert_allclose(np.bincount(reads[0] + 2 * reads[1]) / 4000, weights / weights.sum(), atol=0.025)


def test_annealed_codes_do_not_depend_on_the_batch():
    qubos, sampler = qubos_of(*mixtures(30, samples=75)), Anneal(reads=2, sweeps=3)
    parts = [sampler.sample(qubos[columns], None, SEED).codes for columns in (slice(7), slice(7, None))]
    np.testing.assert_array_equal(np.hstack(parts), sampler.sample(qubos, None, SEED).codes)
    assert (sampler.sample(qubos, None, (1,)).codes != np.hstack(parts)).any()


def test_exact_solvers_reach_a_target_only_if_a_code_does():
    basis, data = mixtures(8, samples=1)
    qubo = qubos_of(basis, data)
    lowest = least_misfits(basis, data)[0] - (data**2).sum()
    assert highs_seconds(qubo, lowest, limit=30) > 0
    assert np.isnan(highs_seconds(qubo, lowest - 0.01, limit=30))
    hard = qubos_of(*mixtures(90, samples=1))
    assert branching_seconds(qubo, np.zeros((8, 1), np.uint8), lowest, limit=30) > 0
    assert np.isnan(branching_seconds(hard, np.zeros((90, 1), np.uint8), -np.inf, limit=0.01))
