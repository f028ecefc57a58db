"""What all the estimators share: being fitted, and being added to."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.growth import Batch
from knn_dask.engine.known_rows import RowComparison
from knn_dask.engine.lookup import row_numbers
from knn_dask.engine.model import Model
from knn_dask.engine.row_facts import RowFacts
from knn_dask.engine.row_ids import RowIds, id_column
from knn_dask.estimators.answering import Answering
from knn_dask.inspection.background import Background, Later
from knn_dask.inspection.class_weights import has_class_weights
from knn_dask.inspection.updating import updated
from knn_dask.parallel.collections import computed
from knn_dask.parallel.row_order import require_same_order
from knn_dask.persistence.saved import Origin
from knn_dask.tables.frames import FrameReading
from knn_dask.tables.identifiers import identifier_columns
from knn_dask.tables.parsing.amounts import is_currency
from knn_dask.tables.targets.gap_codes import gap_code_notes
from knn_dask.tables.targets.numbers import Numbers
from knn_dask.validation.estimate import Estimate
from knn_dask.validation.leakage import leakage_notes
from knn_dask.validation.subjects import Candidate, names_subjects


class RefitWarning(UserWarning):
    """A model has been added to so much, or so differently, that it should be fitted again."""


class Estimator(Answering, ABC):
    """Learns from arrays and DataFrames, and from their Dask forms."""

    task: ClassVar[str]
    #: Whether it also uses the features that are derived from dates and from messy categories.
    all_features: ClassVar[bool] = False

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn from X, of shape (rows, columns), and y. A Dask collection stays partitioned.

        Args:
            groups: Rows of one group, such as one patient's visits, never score each other.
            sample_weight: Multiplies a row's vote and its part in learning and scoring, but not
                the places that it takes among the k. A weight of 0 removes the row.
            time: A time for each row. Rows are then scored from earlier ones only. By default
                a date column is tried as the time; False makes every date an ordinary feature.
            ids: What `explain` is to call each row.
        """
        unit = self._target_unit(y)
        require_same_order(X, y, groups, sample_weight, time, ids)
        y = _as_column(y)
        dataset = Dataset.of(
            X,
            y,
            task=self.task,
            weights=sample_weight,
            groups=groups,
            time=time,
            all_features=self.all_features,
        )
        row_ids = None
        if ids is not None:
            numbers = row_numbers(dataset.rows)
            own_ids = id_column(ids, len(y)).iloc[numbers]
            row_ids = RowIds.of(numbers, own_ids)
            if names_subjects(dataset, Candidate.from_cells("ids", own_ids, is_identifier=True)):
                warnings.warn(
                    "The ids repeat, so the estimate is for subjects that are already known. "
                    "For new subjects, give them as groups too.",
                    stacklevel=2,
                )
        if not dataset.sharded and (names := identifier_columns(X)):
            warnings.warn(
                f"These columns look like identifiers, but are used as features: {listed(names)}. "
                "Drop them from X; explanations can still show one that is given as ids.",
                stacklevel=2,
            )
        notes = leakage_notes(dataset)
        if not dataset.target.n_classes:
            notes += gap_code_notes(pd.Series(dataset.labels, name=getattr(y, "name", "y")))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        self.fit_dataset(dataset).know_rows(dataset.facts, row_ids)
        self.origin_ = replace(getattr(self, "origin_", Origin()), target_unit=unit, files=())
        return self

    @abstractmethod
    def fit_dataset(self, dataset: Dataset) -> Self:
        """As `fit`, from rows that are already encoded."""

    def adopt(
        self,
        model: Model,
        estimate: Estimate | Callable[[], Estimate | None] | None = None,
        importances: FloatArray | None = None,
    ) -> Self:
        """Become fitted, with a model that was learned or loaded.

        An estimate that would cost a search of its own may be put off until it is wanted.
        """
        self.model_ = model
        self._background = Background.of(model, Later(estimate), importances)
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            names = [column.name for column in model.schema.columns]
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if importances is not None:
            self.feature_importances_ = importances
        return self

    def know_rows(self, facts: RowFacts, ids: RowIds | None) -> Self:
        """After `fit_dataset`: what the model itself does not keep about its rows."""
        known = self.background()
        self._background = Background.of(known.model, known.estimate, known.importances, facts, ids)
        return self

    def resume(self, background: Background) -> Self:
        """Become fitted, with a model about which more is already known."""
        self.adopt(background.model, None, background.importances)
        self._background = background
        return self

    def update(self, X: Any, y: Any, *, sample_weight: Any = None, ids: Any = None) -> Self:
        """Add labelled rows, which may bring new categories and classes, without relearning.

        Spaces, members and calibration are kept. A row whose identifier and cells the model has
        is skipped, with a warning. It also warns when `refit_due_` has gained a reason.
        """
        old = self.background()
        require_same_order(X, y, sample_weight, ids)
        origin = getattr(self, "origin_", Origin())
        unit = _common_unit(origin.target_unit, self._target_unit(y))
        y = _as_column(y)
        batch = Batch.of(old.model, computed(X), y, sample_weight)
        if ids is not None:
            ids = id_column(ids, len(y))
            repeated = RowComparison.from_batch(old.model, old.ids, batch, ids).repeated_by_id()
            if repeated.any():
                warnings.warn(repeated_ids_note(int(repeated.sum())), stacklevel=2)
            if repeated.all():
                return self
            batch = batch.without(repeated)
        class_weight = getattr(self, "class_weight", None)
        if class_weight is None and has_class_weights(old.model.target):  # by its scoring
            class_weight = "balanced"
        new = updated(old, batch, ids, class_weight)
        self.origin_ = replace(origin, target_unit=unit)
        self.model_ = new.model
        self._background = new
        if len(self.refit_due_) > len(old.refit_reasons()):
            warnings.warn(
                f"A refit is due: {'; '.join(self.refit_due_)}.", RefitWarning, stacklevel=2
            )
        return self

    @property
    def same_period_scores_(self) -> dict[str, float] | None:
        """If the `expected_` scores are for later rows, those for rows of the training period."""
        estimate = self.estimate()
        return dict(estimate.same_period.scores) if estimate and estimate.same_period else None

    @property
    def refit_due_(self) -> list[str]:
        """Why a model that has been updated should now be fitted again, if it should."""
        return self.background().refit_reasons()

    def _target_unit(self, y: Any) -> str | None:
        """The unit of a numeric target that `read_table` read with one."""
        if self.task != Numbers.task or not isinstance(y, pd.Series | pd.DataFrame):
            return None
        column = pd.DataFrame(y).columns[0]
        return FrameReading.of(y).units.get(column)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def repeated_ids_note(rows: int) -> str:
    return f"Skipped {counted(rows, 'row')} whose identifier and cells the model already has."


def _common_unit(known: str | None, new: str | None) -> str | None:
    """As for features, bare numbers may gain a currency sign but no other unit."""
    if not new:
        return known
    if known in (None, new) or (not known and is_currency(new)):
        return new
    usual = f"in {quoted(known)}" if known else "bare numbers"
    raise InputError(f"y is in {quoted(new)}, but the model's targets are {usual}; convert it.")


def _as_column(y: Any) -> Any:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    y = computed(y)
    if not hasattr(y, "ndim"):
        y = np.asarray(y)
    return column_or_1d(y, warn=True) if y.ndim == 2 else y
