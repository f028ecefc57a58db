"""A progress bar on standard error, the same for threads and clusters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ENABLED = ContextVar("progress_enabled", default=False)


@contextmanager
def show_progress(wanted: bool = True) -> Iterator[None]:
    """Draw bars for the labelled work inside the block. The library is silent by default."""
    before = _ENABLED.get()
    _ENABLED.set(wanted)
    try:
        yield
    finally:
        _ENABLED.set(before)


@contextmanager
def progress(label: str | None, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. Nested work draws no bar."""
    if label is None or not _ENABLED.get():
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
