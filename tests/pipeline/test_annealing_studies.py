import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import cubefactor
from cubefactor.cli.main import cli
from cubefactor.pipeline.settings.studies import AnnealingSettings, CalibrateSettings
from cubefactor.pipeline.studies import annealing, calibrate
from tests.tasks.samplers.problems import mixtures

MATRIX = mixtures(16, samples=120)[1]


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "matrix.npy", MATRIX)
    return lambda words: CliRunner().invoke(cli, [*words.split(), f"{tmp_path}/matrix.npy", "-o", f"{tmp_path}/out"])


@pytest.mark.parametrize("sampler", ["anneal", "neal"])
def test_reads_stray_further_as_the_reversal_grows(sampler):
    settings = CalibrateSettings(
        k=14, sampler=sampler, qubos=24, reads=10, sweeps=10, distances=(0.01, 0.4, 1), times=(0, 30)
    )
    schedule, shares = calibrate.study(MATRIX, settings)
    np.testing.assert_allclose(shares.share_better + shares.share_same + shares.share_worse, 1)
    grid = shares.pivot(index="reversal_distance", columns="reversal_time")
    assert (grid.share_worse.loc[0.01] < 0.1).all()
    assert (grid.share_worse.loc[1] > 0.2).all()
    assert (grid.gain.loc[1] > grid.gain.loc[0.01]).all()
    assert schedule.reversal_distance.item() == grid.gain[schedule.reversal_time.item()].idxmax()


def test_both_modes_start_alike_and_the_summary_averages_the_runs():
    settings = AnnealingSettings(k=14, reads=2, sweeps=1, max_iter=9, repeats=2, qubos=8, time_limit=0.05)
    budgets, iterations, targets = annealing.study(MATRIX, settings)
    assert iterations.groupby("reverse_reads").iteration.max().to_dict() == {1: 7, 2: 9}
    for mode in "forward", "reverse":
        options = {"sampler": "anneal", "sweeps": 1, "init": "random", "max_iter": 7, "tol": 0, "mode": mode}
        reads = {"reads": 2, "forward_reads": int(budgets.forward_reads[1])}
        shuffled = iterations.query("reverse_reads == 2 and iteration == 7 and mode == @mode")
        assert budgets[f"{mode}_error"][1] == pytest.approx(shuffled.error.mean())
        assert budgets[f"{mode}_error"][1] == pytest.approx(
            cubefactor.nbmf(MATRIX, 14, **options, **reads).error.values[-1], rel=0.15
        )
    np.testing.assert_allclose(budgets.gain, 1 - budgets.reverse_error / budgets.forward_error)
    assert (iterations.query("mode == 'reverse'").groupby(["reverse_reads", "seed"]).error.diff().dropna() <= 0).all()
    assert 0 < len(targets) <= 8
    assert (targets.exact_seconds > 0).all()


def test_nbmf_accepts_the_recommended_schedule(run, tmp_path):
    assert run("study calibrate -k 5 --qubos 8 --reads 2 --distances 0.2,0.6 --times 10").exit_code == 0
    assert len(pd.read_csv(tmp_path / "out/calibrate_shares.csv")) == 2
    assert Image.open(tmp_path / "out/calibrate_shares.png").width > 500
    command = pd.read_csv(tmp_path / "out/calibrate_schedule.csv").command.item()
    assert run(f"{command.removeprefix('cubefactor')} -k 5 --no-report").exit_code == 0


def test_the_annealing_command_writes_tables_and_figures(run, tmp_path):
    assert run("study annealing -k 4 --qubos 1 --reads 2 --max-iter 2 --repeats 1").exit_code == 0
    tables = [f"annealing_{name}.csv" for name in ("budgets", "iterations", "targets")]
    figures = [f"annealing_{name}.png" for name in ("budgets", "changes", "errors", "targets")]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(tables + figures)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("calibrate --sampler exact", "no schedule"),
        ("calibrate --distances 0.5,2", "distances"),
        ("annealing --sampler dimod:ExactSolver", "cannot start from a state"),
        ("annealing -k 50 --samples 20", "at most 20"),
    ],
)
def test_a_study_that_cannot_run_exits_with_2(run, words, cause):
    outcome = run(f"study {words}")
    assert outcome.exit_code == 2
    assert cause in outcome.output
