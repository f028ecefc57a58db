"""A run's sole use of a destination, and of a staging folder for it."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from knn_dask.common.errors import InputError, RunError
from knn_dask.storage.locations import Location
from knn_dask.storage.lock import exclusive
from knn_dask.storage.staging import Destination


@contextmanager
def claim(
    target: Destination, resume_key: str | None, output: Location
) -> Iterator[tuple[Location, Callable[[], None]]]:
    """A staging folder, and a function that raises if the destination's lock has been lost.

    Under the lock, any other staging folder is a dead run's. One that this run might have resumed
    with other options is kept until this run has succeeded. Messages name the `output`.
    """
    target.refuse_foreign_files()
    key = uuid.uuid4().hex if resume_key is None else f"{target.kind} {target.version} {resume_key}"
    staging = target.staging(hashlib.sha256(key.encode()).hexdigest()[:16])
    with exclusive(output, target.lock) as confirm_lock:
        target.recover()
        if resume_key is None:
            _clear_stagings(target)
        try:
            staging.make_folder(to_replace=output)
            yield staging, confirm_lock
        except BaseException:
            with suppress(RunError, InputError):  # The first failure is the one to report.
                resumable = resume_key is not None and staging.files()
                if not resumable and not target.points_to(staging):
                    staging.remove_folder()
            raise
        _clear_stagings(target)


def _clear_stagings(target: Destination) -> None:
    for staging in target.stagings():
        staging.remove_folder()
