"""The real DWaveSampler against a stand-in for the solver API. No test here reaches D-Wave."""

import logging
import os
import tempfile
import threading
import traceback
from pathlib import Path

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import Client

import cubefactor
from cubefactor import CubefactorError, InputError, StoppedError
from cubefactor.cli.main import cli
from cubefactor.pipeline.sampling import qpu
from cubefactor.pipeline.sampling.ledger import Ledger
from cubefactor.pipeline.settings.studies import AnnealingSettings, CalibrateSettings
from cubefactor.pipeline.studies import annealing, calibrate
from cubefactor.tasks.samplers.qpu import disconnect
from tests.pipeline.solver_api import ACCESS_MICROSECONDS, TOKEN, SolverApi
from tests.tasks.samplers.problems import least_misfits, misfits, mixtures

K, COPIES = 6, 8  # the stand-in's chip holds eight cliques of six
CALL = ACCESS_MICROSECONDS / 1e6
BASIS, MATRIX = mixtures(K, samples=20)


@pytest.fixture(autouse=True)
def api(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DWAVE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DWAVE_CONFIG_FILE", str(tmp_path / "dwave.conf"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(qpu, "BACKOFF_SECONDS", (0.01,) * 6)
    with SolverApi() as server:
        (tmp_path / "dwave.conf").write_text(server.configuration())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ledger(tmp_path):
    return Ledger.open(str(tmp_path / "ledger.sqlite"), 0)


def fit(**options):
    defaults = {"k": K, "sampler": "dwave", "reads": 10, "init": "random", "max_iter": 3, "tol": 0, "qpu_budget": 10}
    return cubefactor.nbmf(MATRIX, **defaults | options)


def solve_one_call(ledger, **options):
    options = {"sampler": "dwave", "reads": 10, "qpu_budget": 10, "qpu_ledger": ledger.path} | options
    return cubefactor.solve_binary(BASIS, MATRIX[:3], **options)


def test_packed_columns_come_back_solved(api):
    codes = cubefactor.solve_binary(BASIS, MATRIX, sampler="dwave", reads=100, qpu_budget=1)
    np.testing.assert_allclose(misfits(BASIS, MATRIX, codes), least_misfits(BASIS, MATRIX))
    assert len(api.problems) == -(-len(MATRIX) // COPIES)
    assert api.connections == 1


def test_one_forward_round_is_followed_by_reverse_anneals_from_the_last_codes(api):
    result = fit(reads=1, forward_reads=20, reversal_distance=0.3, reversal_time=25)
    forward, reverse = ([problem["params"] for problem in part] for part in (api.problems[:3], api.problems[3:]))
    assert forward == [{"num_reads": 20, "anneal_schedule": [[0, 0], [20, 1]]}] * 3
    assert len(reverse) == 6
    for parameters in reverse:
        assert parameters["anneal_schedule"] == [[0, 1], [10, 0.7], [35, 0.7], [45, 1]]
        assert parameters["reinitialize_state"] is True
    # The stand-in's only read was the initial state.
    assert result.share_same[1:].values.tolist() == [1, 1]
    assert not result.chain_breaks[1:].any()
    np.testing.assert_allclose(result.qpu_time, 3 * CALL)


def test_chain_strength_is_set_and_breaks_are_counted(api):
    api.breaks_chains = True
    assert 0 < fit(max_iter=1, reads=2, chain_strength=2).chain_breaks[0] <= 0.5
    fit(max_iter=1, reads=2, chain_strength=6)
    weak, strong = (min(api.problems[number]["couplings"].values()) for number in (0, -1))
    assert strong == pytest.approx(3 * weak)
    assert weak < 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qpu_budget": None}, r"about 0\.1\d s of QPU access time .* set --qpu-budget"),
        ({"reads": 20_000}, "at most 10,000 reads"),
        ({"reads": 9000}, "allows 1 s a call"),
        ({"reversal_time": 1990}, "cannot follow"),
        ({"qpu_solver": "another"}, "no such QPU"),
        ({"qpu_ledger": "s3://bucket/ledger"}, "cannot be recorded"),
        ({"sampler": "dwave.system:DWaveCliqueSampler"}, "no budget"),
    ],
)
def test_what_the_solver_would_refuse_is_never_sent(api, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(**options)
    assert not api.problems


@pytest.mark.parametrize(
    ("token", "k", "cause"),
    [(None, 3, "no D-Wave API token"), ("wrong", 3, "refused the API token"), (TOKEN, 40, "too large for the chip")],
)
def test_the_command_exits_with_2_and_the_cause(api, tmp_path, token, k, cause):
    (tmp_path / "dwave.conf").write_text(api.configuration(token))
    np.save(tmp_path / "matrix.npy", np.ones((50, 4)))
    arguments = f"nbmf {tmp_path}/matrix.npy -k {k} -o {tmp_path}/out --sampler dwave --qpu-budget 1"
    outcome = CliRunner().invoke(cli, arguments.split())
    assert (outcome.exit_code, api.problems) == (2, [])
    assert cause in outcome.output


@pytest.mark.parametrize(("budget", "calls"), [("0.04", 2), ("0.075", 4)])  # within the first round, and the second
def test_the_command_stops_at_its_budget_and_resumes_without_paying_again(api, tmp_path, budget, calls):
    np.save(tmp_path / "matrix.npy", MATRIX)
    arguments = f"nbmf {tmp_path}/matrix.npy -k {K} -o {tmp_path}/out --sampler dwave --reads 10 --init random"
    arguments += " --max-iter 3 --tol 0 --qpu-budget"
    stopped = CliRunner().invoke(cli, [*arguments.split(), budget])
    assert stopped.exit_code == 5
    assert stopped.output.index("s of QPU access time") < stopped.output.index("stopped at the QPU budget")
    assert len(api.problems) == calls
    resumed = CliRunner().invoke(cli, [*arguments.split(), "1"])
    assert (resumed.exit_code, len(api.problems)) == (0, 9)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out/result.zarr").load(), fit())
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [path for path in written if TOKEN.encode() in path.read_bytes()]


def test_a_function_that_stops_at_its_budget_says_where_its_paid_calls_are(api, tmp_path):
    with pytest.raises(StoppedError, match="set --qpu-ledger to") as caught:
        fit(qpu_budget=0.04)
    fit(qpu_ledger=str(caught.value).split()[-1])
    assert len(api.problems) == 9
    fit(max_iter=1)
    assert len(list(tmp_path.glob("*.sqlite"))) == 1


def test_a_repeated_call_is_answered_from_its_ledger(api, ledger):
    xr.testing.assert_identical(fit(qpu_ledger=ledger.path), fit(qpu_ledger=ledger.path, qpu_budget=0.001))
    assert len(api.problems) == 9
    assert ledger.spent() == pytest.approx(9 * CALL)


@pytest.mark.parametrize(("fault", "may_have_run"), [(429, False), ("offline", False), (500, True), ("dropped", True)])
def test_passing_faults_are_retried_and_charged_only_if_the_call_may_have_run(api, ledger, fault, may_have_run):
    api.faults = [fault] * 2
    assert solve_one_call(ledger).shape == (K, 3)
    assert (len(api.problems), api.faults) == (1, [])
    assert (ledger.spent() > 2 * CALL) == may_have_run


@pytest.mark.parametrize(("faults", "left"), [(["rejected"] * 9, 8), ([429] * 9, 2)])
def test_lasting_faults_end_the_job_at_no_cost(api, ledger, faults, left):
    api.faults = faults.copy()
    with pytest.raises(CubefactorError, match="did not run the problem"):
        solve_one_call(ledger)
    assert (len(api.faults), ledger.spent()) == (left, 0)


def test_a_fault_while_polling_does_not_send_the_problem_again(api, ledger):
    api.polls_to_fail = 2
    solve_one_call(ledger)
    assert (len(api.problems), api.polls_to_fail, ledger.spent()) == (1, 0, CALL)


def test_a_problem_that_the_solver_has_forgotten_stays_charged_and_is_not_sent_again_unasked(api, ledger):
    api.polls_to_fail, api.poll_status = 1000, 404
    with pytest.raises(CubefactorError):
        solve_one_call(ledger)
    charged, api.polls_to_fail = ledger.spent(), 0
    assert (len(api.problems), charged > 0) == (1, True)
    solve_one_call(ledger)
    assert (len(api.problems), ledger.spent()) == (2, pytest.approx(charged + CALL))


def test_an_answer_that_timed_out_is_collected_later(api, ledger):
    api.stalled = True
    with pytest.raises(StoppedError, match=r"no answer within 0\.2 s"):
        solve_one_call(ledger, qpu_timeout=0.2)
    api.stalled = False
    solve_one_call(ledger)
    assert (len(api.problems), ledger.spent()) == (1, CALL)


def test_the_token_is_in_no_log_graph_result_or_error(api, caplog):
    graphs = []

    def recording(graph, keys, **options):
        graphs.append(cloudpickle.dumps(graph))
        return dask.get(graph, keys, **options)

    with caplog.at_level(1), dask.config.set(scheduler=recording):
        result = fit(max_iter=2)
        api.faults = [500] * 100
        with pytest.raises(CubefactorError) as caught:
            fit()
    assert any(record.name.startswith("dwave.cloud") for record in caplog.records)
    assert any(b"Chip" in graph for graph in graphs)
    assert TOKEN not in caplog.text + "".join(traceback.format_exception(caught.value))
    assert TOKEN.encode() not in b"".join([*graphs, cloudpickle.dumps(result)])
    assert caught.value.__context__ is None
    assert not logging.getLogger("dwave.cloud.client.base").filters


def use_only(variables):
    for name in [name for name in os.environ if name.startswith("DWAVE_")]:
        del os.environ[name]
    os.environ.update(variables)


def test_worker_processes_connect_once_each_and_share_the_budget(api, ledger, cluster):
    own = {name: os.environ[name] for name in ("DWAVE_CONFIG_FILE", "no_proxy")}
    with Client(cluster) as client:
        client.run(use_only, own)
        try:
            result = fit(qpu_ledger=ledger.path, block_size=4 * 30 * 5)
        finally:
            client.run(disconnect)
    assert 2 <= api.connections <= 3
    assert ledger.spent() == pytest.approx(result.qpu_time.sum()) == len(api.problems) * CALL


def test_studies_on_a_qpu_count_access_time_and_need_a_budget(api):
    common = {"k": K, "sampler": "dwave", "reads": 2, "qubos": 4}
    with pytest.raises(InputError, match="set --qpu-budget"):
        calibrate.study(MATRIX, CalibrateSettings(**common))
    shares = calibrate.study(MATRIX, CalibrateSettings(**common, distances=[0.4], times=[5], qpu_budget=1)).shares
    assert shares.share_same[0] >= 0.5
    budgets = annealing.study(MATRIX, AnnealingSettings(**common, max_iter=2, repeats=1, qpu_budget=1)).budgets
    np.testing.assert_allclose(budgets[["forward_seconds", "reverse_seconds"]], 6 * CALL)


def test_the_example_configuration_runs(api, command, scene, tmp_path):
    config = Path(__file__).parents[2] / "configs/dwave.yaml"
    shown = command("run", config, "--set", f"input={scene}", "--set", f"output={tmp_path}/out").stderr
    assert "QPU access time" in shown
    assert 0 < cubefactor.open_result(tmp_path / "out").qpu_time.sum() <= 5


def test_a_batch_draws_on_one_budget(api, command, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", MATRIX * ord(name))
    job = "nbmf", tmp_path / "*.npy", "-k", K, "-o", tmp_path / "out", "--sampler", "dwave", "--reads", 10
    once = "--max-iter", 1, "--init", "random", "--workers", 1, "--no-report"
    command(*job, *once, "--qpu-budget", 4.5 * CALL, status=5)  # each scene takes three calls
    assert Ledger.open(str(tmp_path / "out/qpu.sqlite"), 0).spent() <= 4.5 * CALL
    command(*job, *once, "--qpu-budget", 10)
    assert Ledger.open(str(tmp_path / "out/qpu.sqlite"), 0).spent() == pytest.approx(6 * CALL)
