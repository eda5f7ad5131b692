import shutil
from pathlib import Path

import pytest
import yaml

from cubefactor import InputError, open_result
from cubefactor.pipeline.jobs.config import load_job

CONFIGS = Path(__file__).parents[2] / "configs"
PLAIN = "job: nmf\ninput: in/a.tif\noutput: out\nk: 10\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_job(tmp_path / "job.yaml", overrides)

    return load


@pytest.fixture
def project(tmp_path, scene):
    """A copy of configs/, with a scene where `make demo` puts it."""
    shutil.copytree(CONFIGS, tmp_path / "configs")
    shutil.copytree(scene.parent, tmp_path / "demo")
    return tmp_path


def test_paths_are_relative_to_the_file_and_overrides_to_here(load, tmp_path):
    job = load(PLAIN + "mask: ~/m.tif\n", "output=elsewhere", "tol=1e-5", "drop=[1340-1440, [1800, 1950]]")
    assert (job.input, job.mask) == ([str(tmp_path / "in/a.tif")], str(Path.home() / "m.tif"))
    assert (job.output, job.tol, job.drop) == ("elsewhere", 1e-5, [(1340, 1440), (1800, 1950)])


@pytest.mark.parametrize(
    "text",
    [PLAIN.encode("utf-8-sig"), PLAIN.encode("utf-16"), PLAIN.replace("\n", " \r\n"), PLAIN.replace("10", "010")],
    ids=["bom", "utf-16", "crlf", "leading zero"],
)
def test_a_file_as_people_save_it_means_the_same(load, text):
    assert load(text) == load(PLAIN)


def test_values_are_read_as_they_were_typed(load, tmp_path):
    queue = "jobqueue: slurm\njobqueue_options: {cores: 4, walltime: 12:00:00, account: '007', nanny: no}\n"
    job = load(
        PLAIN.replace("out\n", "2027-01-02\n") + "variable: no\nsum-to-one: yes\n" + queue, "jobqueue_options.cores=8"
    )
    assert (job.output, job.variable, job.sum_to_one) == (str(tmp_path / "2027-01-02"), "no", True)
    assert job.jobqueue_options == {"cores": 8, "walltime": "12:00:00", "account": "007", "nanny": False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "max_itr: 3", "'max_itr' .* 'max_iter'"),
        (PLAIN + "method: hal", "method = 'hal'.*'hals'"),
        (PLAIN + "k: 3", "'k' is given twice"),
        (PLAIN + "tol: 0,001", "tol = '0,001'"),
        (PLAIN.replace("k: 10", ""), "'k' is required"),
        (PLAIN.replace("job", "jobs"), "'jobs'"),
        (PLAIN + "\tseed: 1", "line 5"),
        (PLAIN + "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("", "key: value"),
        (b"\x80\x81", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@pytest.mark.parametrize("name", sorted(path.name for path in CONFIGS.glob("*.yaml")))
def test_a_dry_run_shows_the_plan_and_writes_nothing(command, project, name):
    before = sorted(project.rglob("*"))
    shown = command("run", project / "configs" / name, "--dry-run", "--set", f"input={project}/demo/scene.hdr").stdout
    assert yaml.safe_load(shown)["scenes"][0]["action"] == "run"
    assert sorted(project.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "output", "k"), [("demo", "unmix", 4), ("pnmf-paper", "pnmf", 5), ("batch", "batch/scene", 5)]
)
def test_the_examples_run(command, project, name, output, k):
    command("run", project / f"configs/{name}.yaml")
    assert open_result(project / "demo" / output).sizes["component"] == k


def test_the_nbmf_papers_example_runs(command, project, data):
    shutil.copytree(data / "faces/cbcl/pgm", project / "faces", ignore=lambda _, names: sorted(names)[64:])
    command("run", project / "configs/nbmf-paper.yaml")
    errors = open_result(project / "demo/nbmf-paper").error.values
    assert len(errors) == 15
    assert errors[-1] < errors[0]
