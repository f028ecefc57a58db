"""The `knn-dask` command. Nothing heavy is imported until a subcommand runs."""

import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from knn_dask import __version__
from knn_dask.cli import (
    evaluate,
    explain,
    fit,
    neighbors,
    predict,
    profile,
    rebuild,
    recommend,
    remove,
    suspects,
    sweep,
    update,
)
from knn_dask.cli import run as job
from knn_dask.cli.options import command
from knn_dask.cli.output import print_notes
from knn_dask.common.errors import InputError, RunError

#: Each limits one library's threads. NumPy on macOS uses Accelerate, which heeds only the last.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

app = typer.Typer(
    help="Exact k-nearest-neighbour prediction on tables, with no tuning.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for function in (
    fit.fit,
    predict.predict,
    explain.explain,
    neighbors.neighbors,
    update.update,
    remove.remove,
    suspects.suspects,
    evaluate.evaluate,
    recommend.recommend,
    sweep.sweep,
    profile.profile,
    rebuild.rebuild,
    job.run,
):
    app.command()(command(function))
app.add_typer(rebuild.store_app, name="store")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"knn-dask {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_notes(f"Warning: {message}")
        try:
            app(list(arguments), prog_name="knn-dask")
        except SystemExit as finished:
            return int(finished.code or 0)
        except (InputError, RunError, OSError, MemoryError) as error:
            print_notes(f"Error: {str(error) or 'out of memory'}")
            return int(getattr(error, "exit_status", 1))
    return 0


class _NoteHandler(logging.Handler):
    """Logs to the current standard error, which a progress bar may have redirected."""

    def emit(self, record: logging.LogRecord) -> None:
        print_notes(record.getMessage())


def main() -> None:
    """The entry point."""
    for variable in THREAD_VARIABLES:
        os.environ.setdefault(variable, "1")  # Dask supplies the threads
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as cleanly as on Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of some label.
        sys.stdout.reconfigure(errors="backslashreplace")
    compiling = logging.getLogger("knn_dask.common.jit")
    compiling.setLevel(logging.INFO)
    compiling.addHandler(_NoteHandler())
    status = run(sys.argv[1:])
    gc.freeze()  # Spares the exit a last collection of all that the libraries loaded.
    sys.exit(status)
