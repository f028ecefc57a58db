import os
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
#: Ways in which another release of Numba could differ, while Numba itself still works.
OTHER_NUMBAS = {
    "newer": "import numba; numba.version_info = numba.version_info._replace(short=(9, 0))",
    "module moved": """
import builtins
load = builtins.__import__
def hiding(name, importer=None, *rest, **options):
    if name == "numba.core.runtime" and importer["__name__"].startswith("knn_dask"):
        raise ModuleNotFoundError(name)
    return load(name, importer, *rest, **options)
builtins.__import__ = hiding
""",
    "signature changed": """
from numba.core.caching import Cache
key = Cache._index_key
Cache._index_key = lambda self, signature, codegen, extra=None: key(self, signature, codegen)
""",
    "attribute renamed": """
from numba.core.caching import FunctionCache
start = FunctionCache.__init__
def without_attribute(self, function):
    start(self, function)
    if type(self) is not FunctionCache:
        del self._cache_file._source_stamp
FunctionCache.__init__ = without_attribute
""",
}
LOCKED_INDEX_ON_WINDOWS = """
import contextlib, errno
from numba.core.caching import Cache, IndexDataCacheFile
def refuse(self):
    raise PermissionError(errno.EACCES, "in use")
IndexDataCacheFile._load_index = refuse
Cache._guard_against_spurious_io_errors = lambda self: contextlib.suppress(PermissionError)
"""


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


@pytest.mark.parametrize("change", OTHER_NUMBAS)
def test_with_another_numba_kernels_are_still_cached_and_follow_edits(package, change):
    script = f"{OTHER_NUMBAS[change]}\n{REPORT}"
    assert start(package, script).communicate() == ("6 0\n", "")
    assert start(package, script).communicate() == ("6 1\n", "")
    (package / "inner.py").write_text("FACTOR = 5\n")
    assert start(package, script).communicate() == ("10 0\n", "")


def test_a_cache_index_that_another_process_holds_stops_nothing(package):
    assert start(package, LOCKED_INDEX_ON_WINDOWS + REPORT).communicate() == ("6 0\n", "")


@pytest.mark.parametrize(
    "setting",
    [
        {"NUMBA_ENABLE_AVX": "0"},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_CPU_FEATURES": "+avx512bw,+avx512vnni,-avx512f"},
    ],
    ids=str,
)
def test_no_instruction_is_named_that_numba_may_not_use(setting):
    script = (
        "from knn_dask.neighbors.kernels import vectors;"
        "print(vectors.HAS_WIDE_REGISTERS, vectors.HAS_BYTE_PRODUCTS)"
    )
    inherited = {name: text for name, text in os.environ.items() if "NUMBA_CPU" not in name}
    printed = subprocess.check_output([sys.executable, "-c", script], env=inherited | setting)
    assert printed.split() == [b"False", b"False"]


def test_commands_limit_the_threads_of_every_blas():
    script = (
        "import atexit, os; from knn_dask.cli.main import main;"
        "atexit.register(lambda: print(os.environ['VECLIB_MAXIMUM_THREADS'])); main()"
    )
    environment = {name: text for name, text in os.environ.items() if "VECLIB" not in name}
    printed = subprocess.check_output([sys.executable, "-c", script, "--version"], env=environment)
    assert printed.split()[-1] == b"1"
