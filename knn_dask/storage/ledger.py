"""The proof that a folder is whole, without which nothing is published."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from knn_dask.common.errors import RunError


class IncompleteError(RunError):
    """A result lacks files or rows."""

    @classmethod
    def of(cls, place: object, problem: str) -> "IncompleteError":
        return cls(f"{place} {problem}, so nothing was published; run again.")


@dataclass(frozen=True)
class Receipt:
    """What a writer says that it stored. Only tables have `rows`."""

    name: str
    size: int
    digest: str
    rows: int | None = None


@dataclass
class Ledger:
    """Three accounts that must agree: what was planned, what was written, and what is there."""

    _expected_rows: dict[str, int] = field(default_factory=dict)
    _receipts: dict[str, Receipt] = field(default_factory=dict)

    def expect(self, name: str, rows: int) -> None:
        """Require a table of this many rows."""
        self._expected_rows[name] = rows

    def record(self, receipt: Receipt) -> Receipt:
        self._receipts[receipt.name] = receipt
        return receipt

    def forget(self, name: str) -> None:
        self._receipts.pop(name, None)

    def digests(self) -> dict[str, str]:
        return {name: receipt.digest for name, receipt in self._receipts.items()}

    def check(self, sizes: Mapping[str, int], folder: object) -> None:
        """Raise unless a folder whose files have these `sizes` is whole."""
        for name, rows in self._expected_rows.items():
            written = self._receipts[name].rows if name in self._receipts else 0
            if name not in self._receipts or written != rows:
                problem = f"was given {written} of its {rows} rows"
                raise IncompleteError.of(f"{folder}/{name}", problem)
        for name, receipt in self._receipts.items():
            if sizes.get(name) != receipt.size:
                problem = f"has {sizes.get(name, 0):,} of the {receipt.size:,} bytes written"
                raise IncompleteError.of(f"{folder}/{name}", problem)
