import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubefactor.tasks.samplers.base import best_of
from cubefactor.tasks.samplers.ocean import flip_cost, spin_model
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.schedule import Schedule, Timing
from tests.tasks.samplers.problems import misfits, mixtures, qubos_of


@given(st.integers(1, 70), st.integers(1, 150), st.sampled_from([1e-25, 1, 1e25]))
def test_energy_plus_squared_length_is_the_misfit(k, samples, unit):
    basis, data = (np.float32(unit * array).astype(float) for array in mixtures(k, samples))
    codes = np.random.default_rng(k).integers(2, size=(k, samples))
    lengths = (data**2).sum(axis=1)
    np.testing.assert_allclose(qubos_of(basis, data).energies(codes) + lengths, misfits(basis, data, codes), rtol=1e-9)
    from_float32 = Qubos.of(basis, data).energies(codes) + lengths
    np.testing.assert_allclose(from_float32, misfits(basis, data, codes), atol=1e-5 * k * lengths.max())


def test_energy_follows_equations_6_and_7():
    basis, data = mixtures(6, samples=1)
    bits = np.array([1, 0, 1, 1, 0, 1])
    linear, quadratic = (basis * (basis - 2 * data)).sum(axis=1), np.triu(2 * basis @ basis.T, 1)
    assert qubos_of(basis, data).energies(bits[:, None]) == pytest.approx(linear @ bits + bits @ quadratic @ bits)


def test_the_spin_model_has_the_same_energy_differences():
    basis, data = mixtures(7, samples=3)
    qubos = qubos_of(basis, data)
    codes = np.random.default_rng(0).integers(2, size=(20, 7, 3))
    spins = 2 * codes.transpose(0, 2, 1).reshape(20, -1) - 1
    ising = flip_cost(qubos) * spin_model(qubos).energies((spins, range(21)))
    np.testing.assert_allclose(np.diff(ising), np.diff([qubos.energies(read).sum() for read in codes]))


def test_the_best_read_is_kept_and_every_read_is_compared_with_the_start():
    qubos = qubos_of(np.eye(2), np.array([[1.0, 1.0], [0.0, 0.0]]))
    start = np.uint8([[1, 0], [0, 0]])
    codes, tally = best_of(qubos, [np.uint8([[0, 1], [0, 1]]), np.uint8([[1, 1], [1, 0]]), start], start)
    assert codes.tolist() == [[1, 0], [1, 0]]
    assert (tally.reads, tally.better_reads, tally.worse_reads) == (6, 1, 3)


def test_the_reverse_schedule_is_equation_8():
    assert Schedule.reverse(0.45, 10).points == ((0, 1), (10, 0.55), (20, 0.55), (30, 1))
    assert Schedule.reverse(0.45, 0).points == ((0, 1), (10, 0.55), (20, 1))
    np.testing.assert_allclose(Schedule.reverse(0.5, 10).fractions(4), [0.75, 0.5, 0.5, 0.5, 0.75, 1])


def test_the_timing_model_gives_the_papers_figures():
    timing, forward, reverse = Timing(), Schedule.forward(), Schedule.reverse(0.45, 10)
    assert round(timing.read_ratio(reverse), 2) == 0.24
    assert int(2429 * (timing.access_seconds(forward, 1000) + 14 * timing.access_seconds(reverse, 240))) == 6182
