"""All that is known about a model besides how to predict."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Self, TypeVar

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.engine.lookup import dataset_of
from knn_dask.engine.model import Model
from knn_dask.engine.row_facts import RowFacts
from knn_dask.engine.row_ids import RowIds
from knn_dask.inspection.conformal import Intervals, Sets
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.ranges import Ranges
from knn_dask.inspection.refit import Additions
from knn_dask.inspection.surroundings import Surroundings, survey_surroundings
from knn_dask.validation.estimate import Estimate, HeldOut
from knn_dask.validation.measures import Scored

_T = TypeVar("_T")


class Later(Generic[_T]):
    """A value, or a function that is called for it when it is first wanted."""

    def __init__(self, given: _T | Callable[[], _T]) -> None:
        self._held = given

    def __call__(self) -> _T:
        if callable(self._held):
            self._held = self._held()
        return self._held


@dataclass(frozen=True)
class Background:
    """Parts that cost a search or a pass over the rows are put off, so that fitting stays quick.

    Attributes:
        importances: Each column's share of the distances, if those were learned.
        surroundings: None if the model has no held-out answers.
    """

    model: Model
    estimate: Later[Estimate | None]
    importances: FloatArray | None
    ranges: Later[Ranges]
    surroundings: Later[Surroundings | None]
    ids: RowIds | None = None
    additions: Additions = field(default_factory=Additions)

    @classmethod
    def of(
        cls,
        model: Model,
        estimate: Later[Estimate | None],
        importances: FloatArray | None,
        facts: RowFacts | None = None,
        ids: RowIds | None = None,
    ) -> Self:
        """Of a model that has just been fitted to rows with these `facts`."""
        ranges = Later[Ranges](partial(Ranges.of, model, importances))
        surroundings = Later[Surroundings | None](partial(_survey, model, facts, estimate))
        return cls(model, estimate, importances, ranges, surroundings, ids)

    def held_out(self, needed_by: str) -> HeldOut:
        estimate = self.estimate()
        if estimate is None or estimate.held_out is None:
            raise _no_held_out(needed_by)
        return estimate.held_out

    def scored(self, needed_by: str) -> Scored:
        return self.held_out(needed_by).scored(self.model.target)

    def familiarity(self) -> Familiarity:
        return Familiarity.of(self.ranges(), self._surroundings("Finding unfamiliar rows"))

    def sets(self, coverage: float) -> Sets:
        return Sets.fit(*self._calibration(), coverage)

    def intervals(self, coverage: float) -> Intervals:
        return Intervals.fit(*self._calibration(), coverage, dataset_of(self.model).labels)

    def refit_reasons(self) -> list[str]:
        return self.additions.refit_reasons(self.model.n_rows)

    def _calibration(self) -> tuple[Estimate, Surroundings]:
        surroundings, estimate = self._surroundings("Coverage"), self.estimate()
        assert estimate is not None
        return estimate, surroundings

    def _surroundings(self, needed_by: str) -> Surroundings:
        if (surroundings := self.surroundings()) is None:
            raise _no_held_out(needed_by)
        return surroundings


def _survey(
    model: Model, facts: RowFacts | None, estimate: Later[Estimate | None]
) -> Surroundings | None:
    return survey_surroundings(model, dataset_of(model, facts), estimate())


def _no_held_out(needed_by: str) -> InputError:
    return InputError(
        f"{needed_by} needs held-out predictions, and this model has none: it was saved by "
        "knn-dask 0.1, or its rows were too few. Refit it."
    )
