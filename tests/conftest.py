import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public scenes, faces and libraries. CI fails without it; elsewhere its tests are skipped."""
    folder = Path(os.environ.get("CUBEFACTOR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no public data in {folder}: set CUBEFACTOR_DATA")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two single-threaded worker processes on loopback. Use it as `with Client(cluster):`."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        yield local


@pytest.fixture
def command():
    """Runs `cubefactor` in this process, requires the exit status, and returns click's result."""
    from click.testing import CliRunner

    from cubefactor.cli.main import cli

    def run(*arguments, status=0):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A small simulated ENVI scene of four materials, with scene.truth.zarr beside it."""
    from cubefactor.pipeline.settings.simulate import SimulateSettings
    from cubefactor.pipeline.simulate import write_scene

    path = tmp_path_factory.mktemp("simulated") / "scene.hdr"
    write_scene(str(path), SimulateSettings(height=90, width=70, bands=60, k=4), overwrite=False)
    return path
