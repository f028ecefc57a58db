import subprocess
import sys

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
REPORT = "from made.outer import answer; print(answer(), len(answer.stats.cache_hits))"


def test_an_edit_two_imports_away_is_compiled_in_and_no_edit_is_not(tmp_path):
    package = tmp_path / "made"
    package.mkdir()
    (package / "outer.py").write_text(OUTER)
    (package / "middle.py").write_text(MIDDLE)

    def answer_and_cache_hits(factor):
        (package / "inner.py").write_text(f"FACTOR = {factor}\n")
        command = [sys.executable, "-B", "-c", REPORT]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert answer_and_cache_hits(3) == ["6", "0"]
    assert answer_and_cache_hits(3) == ["6", "1"]
    assert answer_and_cache_hits(5) == ["10", "0"]
