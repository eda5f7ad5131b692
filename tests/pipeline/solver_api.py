"""A stand-in for D-Wave's solver API on loopback. It checks what a QPU would, and fails on request."""

import base64
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import dimod
import numpy as np
from dwave.cloud.testing.mocks import qpu_pegasus_solver_data, qpu_problem_timing_data
from dwave.samplers import SimulatedAnnealingSampler

TOKEN = "stand-in-0123456789abcdef"
ACCESS_MICROSECONDS = 15_000
_UNUSED = 3


class SolverApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.solver = qpu_pegasus_solver_data(
            3,
            parameters=dict.fromkeys(["num_reads", "anneal_schedule", "initial_state", "reinitialize_state"], ""),
            annealing_time_range=[0.5, 2000.0],
            max_anneal_schedule_points=12,
            problem_run_duration_range=[0, 1_000_000],
            problem_timing_data=qpu_problem_timing_data("advantage"),
        )
        self.problems = []  # those that were run, and so paid for
        self.faults = []  # for the next submissions: an HTTP status, "offline", "rejected", "dropped" or None
        self.polls_to_fail, self.poll_status = 0, 429
        self.stalled = False
        self.breaks_chains = False
        self.connections = 0  # requests for the solvers' full descriptions
        self.lock = threading.Lock()

    def configuration(self, token=TOKEN):
        """A dwave.conf that leads nowhere else."""
        url = f"http://127.0.0.1:{self.server_port}"
        endpoints = f"endpoint = {url}/sapi/\nmetadata_api_endpoint = {url}/metadata/\nleap_api_endpoint = {url}/leap/"
        return f"[defaults]\n{endpoints}\ncache_enabled = false\n" + (f"token = {token}\n" if token else "")

    def submit(self, problem):
        properties, parameters = self.solver["properties"], problem["params"]
        fields = dict(zip(properties["qubits"], _floats(problem["data"]["lin"]), strict=True))
        fields = {qubit: field for qubit, field in fields.items() if not np.isnan(field)}
        couplers = [tuple(pair) for pair in properties["couplers"] if set(pair) <= fields.keys()]
        couplings = dict(zip(couplers, _floats(problem["data"]["quad"]), strict=True))
        if reason := _objection(parameters, fields, properties):
            return {"error_code": 400, "error_msg": reason}
        model = dimod.BQM.from_ising(fields, couplings)
        answer = SimulatedAnnealingSampler().sample(model, num_reads=parameters["num_reads"], num_sweeps=300, seed=0)
        spins = answer.record.sample[:, [answer.variables.index(qubit) for qubit in fields]]
        if "initial_state" in parameters:  # the first read stays where it started
            spins[0] = [parameters["initial_state"][qubit] for qubit in fields]
        if self.breaks_chains:
            spins[-1] = np.random.default_rng(0).choice([-1, 1], len(fields))
        encoded = {
            "active_variables": np.array(list(fields), "<i4"),
            "energies": np.zeros(len(spins)),  # they must not be trusted
            "num_occurrences": np.ones(len(spins), "<i4"),
            "solutions": np.packbits(spins > 0, axis=1),
        }
        answer = {name: base64.b64encode(array.tobytes()).decode() for name, array in encoded.items()}
        answer |= {"format": "qp", "num_variables": properties["num_qubits"]}
        answer |= {"timing": {"qpu_access_time": ACCESS_MICROSECONDS}}
        with self.lock:
            self.problems.append({"params": parameters, "answer": answer, "couplings": couplings})
            return {"id": str(len(self.problems) - 1), "status": "PENDING"}

    def status(self, number):
        if self.stalled:
            return {"id": number, "status": "PENDING"}
        done = {"id": number, "status": "COMPLETED", "type": "ising", "solver": self.solver["identity"]}
        return done | {"answer": self.problems[int(number)]["answer"]}


def _floats(text):
    return np.frombuffer(base64.b64decode(text), "<f8")


def _objection(parameters, fields, properties):
    times, s = np.transpose(parameters["anneal_schedule"])
    state = parameters.get("initial_state")
    if times[0] != 0 or (np.diff(times) <= 0).any() or times[-1] > 2000 or s.min() < 0 or s[-1] != 1:
        return "bad anneal schedule"
    if (s[0] == 1) != (state is not None):
        return "a reverse anneal, and only that, takes an initial state"
    if state and (
        len(state) != properties["num_qubits"] or {q for q, s in enumerate(state) if s != _UNUSED} != fields.keys()
    ):
        return "the initial state must cover the active qubits, and no others"
    return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        if self.headers["X-Auth-Token"] != TOKEN:
            return self.reply("Unauthorized", 401)
        if "solvers" in url.path:
            api.connections += "filter=all" in url.query
            return self.reply([api.solver] if url.path.endswith("remote/") else api.solver)
        if api.polls_to_fail:
            api.polls_to_fail -= 1
            return self.reply("No answer", api.poll_status)
        if numbers := parse_qs(url.query).get("id"):
            return self.reply([api.status(number) for number in numbers[0].split(",")])
        return self.reply(api.status(url.path.split("/")[-2]))

    def do_POST(self):
        problems = json.loads(zlib.decompress(self.rfile.read(int(self.headers["Content-Length"]))))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.reply("Try again", fault)
        elif fault in ("offline", "rejected"):
            failure = {"id": "none", "status": "FAILED", "error_message": f"Solver is {fault}"}
            self.reply([failure] * len(problems))
        elif fault != "dropped":
            self.reply([self.server.submit(problem) for problem in problems])

    def reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", self.headers["Accept"])
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
