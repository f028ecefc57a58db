import pytest

from tests.s3 import s3, s3_environment  # noqa: F401


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    """An empty place on each kind of storage."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("s3")
