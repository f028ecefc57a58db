"""The ``--plot`` option."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from knn_dask.cli.output import note

Drawing = Callable[[Any], object]


@contextmanager
def plotting(path: str | None, inputs: Sequence[str]) -> Iterator[Callable[[Drawing], object]]:
    """A function that draws to `path`, if one is given. The path is checked before the work."""
    if path is None:
        yield lambda drawing: None
        return
    from knn_dask.common.plotting import figure_bytes, figure_format, is_our_figure
    from knn_dask.storage.folders import publish_file

    figure_format(path)
    with publish_file(path, inputs, is_our_figure) as file:
        yield lambda drawing: file.write(figure_bytes(drawing, path))
    note(f"Drew {path}.")
