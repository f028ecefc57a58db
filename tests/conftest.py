import json
import signal
from dataclasses import dataclass
from pathlib import Path

import dask
import pytest
from hypothesis import HealthCheck, settings

from knn_dask.cli.main import run
from knn_dask.parallel.shards import KEEP_PARTITIONS_KEY
from tests.s3 import s3, s3_environment  # noqa: F401

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A script's background job starts with Ctrl-C ignored, and so would the commands that tests stop.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A Dask collection is how tests make shards out of a small table.
dask.config.set({KEEP_PARTITIONS_KEY: True})


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout, which is not distributed."""
    folder = ROOT.parent / "shared"
    if not (folder / "corpus").is_dir():
        pytest.skip("the reference data are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def samples():
    return ROOT / "data" / "samples"


@pytest.fixture(scope="session")
def cluster():
    """Two real worker processes on loopback, shared by all tests: do not kill them."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    """The active client, for one test."""
    from distributed import Client

    with Client(cluster) as active:
        yield active


@pytest.fixture
def no_computing():
    """Fails the test if anything is computed inside ``with no_computing():``."""

    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    return lambda: dask.config.set(scheduler=refuse)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and checks its exit status."""

    def invoke(*arguments, status=0):
        capsys.readouterr()
        finished = Finished(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return invoke


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    """An empty place on each kind of storage."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("s3")
