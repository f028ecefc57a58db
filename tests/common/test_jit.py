import subprocess
import sys
from subprocess import PIPE

import pytest

OUTER = """
from knn_dask.common.jit import kernel
from made.middle import scaled

@kernel
def answer():
    return scaled(2)
"""
MIDDLE = """
from knn_dask.common.jit import step
from made import inner

@step
def scaled(value):
    return value * inner.FACTOR
"""
LOGGING = "import logging; logging.basicConfig(level=logging.INFO); "
REPORT = "from made.outer import answer; print(answer(), len(answer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "made"
    folder.mkdir()
    (folder / "outer.py").write_text(OUTER)
    (folder / "middle.py").write_text(MIDDLE)
    (folder / "inner.py").write_text("FACTOR = 3\n")
    return folder


def start(package, script):
    command = [sys.executable, "-B", "-c", script]
    return subprocess.Popen(command, cwd=package.parent, text=True, stdout=PIPE, stderr=PIPE)


def test_an_edit_two_imports_away_is_compiled_in_and_no_edit_is_not(package):
    assert start(package, REPORT).communicate() == ("6 0\n", "")
    assert start(package, LOGGING + REPORT).communicate() == ("6 1\n", "")
    (package / "inner.py").write_text("FACTOR = 5\n")
    answer, logged = start(package, LOGGING + REPORT).communicate()
    assert answer == "10 0\n"
    assert logged.count("Compiling") == 1


def test_of_processes_that_start_together_one_compiles(package):
    processes = [start(package, REPORT) for _ in range(3)]
    assert sorted(process.communicate()[0] for process in processes) == ["6 0\n", "6 1\n", "6 1\n"]
