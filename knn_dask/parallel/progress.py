"""A progress bar on standard error, the same for threads and clusters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WANTED = ContextVar("progress_wanted", default=False)


@contextmanager
def show_progress(wanted: bool = True) -> Iterator[None]:
    """Draw bars for the labelled work inside the block. The library is silent by default."""
    before = _WANTED.get()
    _WANTED.set(wanted)
    try:
        yield
    finally:
        _WANTED.set(before)


@contextmanager
def progress(label: str | None, total: int | None) -> Iterator[Callable[[], None]]:
    """A function to call after each of `total` steps. Work within a step draws no bar."""
    if label is None or not _WANTED.get():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    with display, show_progress(False):
        bar = display.add_task(label, total=total)
        yield lambda: display.advance(bar)
