"""An S3-compatible server on loopback."""

import logging
import os
import uuid

import fsspec
import pytest


@pytest.fixture(scope="session")
def s3_environment():
    """Start the server, and give the variables that point a process at it and at nothing else."""
    server_module = pytest.importorskip("moto.server")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = server_module.ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    server.stop()


@pytest.fixture
def s3(s3_environment, monkeypatch):
    """The URL of a new, empty bucket.

    Workers that are already running need `client.run(use_environment, s3_environment)`.
    """
    s3fs = pytest.importorskip("s3fs")
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = f"test-{uuid.uuid4().hex[:12]}"
    fsspec.filesystem("s3").mkdir(bucket)
    return f"s3://{bucket}"


def use_environment(variables):
    os.environ.update(variables)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
