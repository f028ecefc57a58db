"""Numbers and cells as the page of explanations writes them."""

import math
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.common.wording import amount
from knn_dask.engine.model import Model
from knn_dask.tables.categories import category_text
from knn_dask.tables.parsing.numbers import is_currency

MINUS = "\N{MINUS SIGN}"
#: Amounts show this many digits of the labels' typical deviation, so that all have equal decimals.
SPREAD_DIGITS = 3
MAX_DECIMALS = 8
MAX_FIXED_POINT = 1e15
#: Cells under this size have no thousands separator, since they may be years or postcodes.
MIN_SEPARATED = 100_000
CELL_DIGITS = 7
MAX_CELL_LENGTH = 60
#: A probability is not rounded to certainty.
MIN_SHOWN_PROBABILITY = 0.001


@dataclass(frozen=True)
class AnswerFormat:
    """Writes answers, and changes to them: in the target's unit, or as percentages."""

    #: None for numbers too small or too large for a fixed point.
    decimals: int | None
    unit: str = ""
    is_probability: bool = False

    @classmethod
    def from_model(cls, model: Model) -> Self:
        if model.target.n_classes:
            return cls(decimals=1, unit="%", is_probability=True)
        labels = model.target.true_answers(model.training_dataset().labels)
        spread = float(np.abs(labels - np.median(labels)).mean()) or 1.0
        decimals = max(SPREAD_DIGITS - 1 - math.floor(math.log10(spread)), 0)
        is_fixed = decimals <= MAX_DECIMALS and spread < MAX_FIXED_POINT
        return cls(decimals if is_fixed else None, model.origin.target_unit or "")

    def value(self, number: float) -> str:
        return self._signed(number, plus="", unit=self.unit)

    def change(self, number: float) -> str:
        """With its sign. A change of a probability is in percentage points, without a unit."""
        return self._signed(number, plus="+", unit="" if self.is_probability else self.unit)

    def rounds_to_zero(self, number: float) -> bool:
        return not self._digits(number).strip("0.")

    def _digits(self, number: float) -> str:
        size = abs(number) * (100 if self.is_probability else 1)
        return amount(size) if self.decimals is None else f"{size:,.{self.decimals}f}"

    def _signed(self, number: float, plus: str, unit: str) -> str:
        sign = "" if self.rounds_to_zero(number) else MINUS if number < 0 else plus
        if unit and is_currency(unit) and not unit.isalpha():
            return f"{sign}{unit}{self._digits(number)}"
        space = "" if unit in ("", "%") else "\N{NO-BREAK SPACE}"
        return f"{sign}{self._digits(number)}{space}{unit}"


def probability_text(probability: float) -> str:
    if probability > 1 - MIN_SHOWN_PROBABILITY:
        return f"over {1 - MIN_SHOWN_PROBABILITY:.1%}"
    return f"{probability:.1%}"


def cell_text(cell: Any) -> str:
    """A user's cell, shortened if it is long."""
    if isinstance(cell, list | tuple | np.ndarray):
        return f"list of {len(cell):,}"
    if pd.isna(cell):
        return "missing"
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
    if isinstance(cell, bool | np.bool_):
        return category_text(bool(cell))
    if isinstance(cell, Real):
        return _number_text(float(cell))
    return shortened(str(cell))


def shortened(text: str) -> str:
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[: MAX_CELL_LENGTH - 1]}…"


def _number_text(number: float) -> str:
    if MIN_SEPARATED <= abs(number) < MAX_FIXED_POINT:
        return f"{number:,.2f}".removesuffix(".00")
    return f"{number:z.{CELL_DIGITS}g}"
