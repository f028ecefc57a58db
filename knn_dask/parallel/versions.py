"""Checking, before work starts, that a cluster runs this package's version."""

import warnings
from typing import TYPE_CHECKING

from knn_dask.common.errors import RunError

if TYPE_CHECKING:
    from distributed import Client


def check_versions(client: "Client") -> None:
    """Name every process that lacks this package or has another version of it."""

    def installed() -> dict[str, str | None]:  # nested, so that it travels without the package
        import importlib
        import importlib.metadata

        found: dict[str, str | None] = {}
        try:
            found["knn-dask"] = importlib.import_module("knn_dask").__version__
            for name in ("pyarrow", "scikit-learn"):  # Dask's own check leaves these out
                found[name] = importlib.metadata.version(name)
        except ImportError:
            found["knn-dask"] = None
        return found

    ours = installed()
    answers = client.run(installed, on_error="ignore")  # A worker may die while it is asked.
    theirs = {f"worker {address}": found for address, found in answers.items()}
    theirs["the scheduler"] = client.run_on_scheduler(installed)
    for name, version in ours.items():
        odd = [
            f"{who} has {found[name] or 'none'}"
            for who, found in theirs.items()
            if found[name] != version
        ]
        message = f"The client has {name} {version}, but {', '.join(odd)}: install the same there."
        if odd and name == "knn-dask":
            raise RunError(message)
        if odd:
            warnings.warn(message, stacklevel=2)
