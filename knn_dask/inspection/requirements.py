"""Requirements on scores (`--require`, `--min-score`), which hold back a result that fails."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from knn_dask.common.errors import InputError, RunError, require_number
from knn_dask.common.wording import quoted
from knn_dask.inspection.decisions import CLASS_MEASURES, ROUNDING, class_position, class_score_name
from knn_dask.tables.categories import category_text
from knn_dask.tables.targets import ClassificationTarget, Target, require_classes
from knn_dask.validation.measures import MEASURES, measures_of

# The last operator counts, since a class may be called <=50K.
_REQUIREMENT = re.compile(r"(?P<measure>[^:]+?)(?::(?P<label>.+))?(?P<operator>>=|<=)(?P<bound>.+)")


class HeldBackError(RunError):
    """The work was done, but its result has not replaced the earlier one."""

    exit_status = 4


@dataclass(frozen=True)
class Requirement:
    """A bound on one score. `label` is the class of a recall or a precision."""

    measure: str
    bound: float
    is_minimum: bool = True
    label: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse text such as `auc>=0.75` or `recall:default>=0.5`."""
        parts = _REQUIREMENT.fullmatch(text)
        try:
            bound = float(parts["bound"]) if parts else math.nan
        except ValueError:
            bound = math.nan
        if parts is None or not math.isfinite(bound):
            raise InputError(
                f"--require takes a measure, >= or <=, and a number, such as 'auc>=0.75', not "
                f"{quoted(text)}. In a shell it needs the quotes."
            )
        measure, label = parts["measure"].strip().lower(), parts["label"]
        if measure not in (MEASURES if label is None else CLASS_MEASURES):
            choices = ", ".join([*MEASURES, *(f"{name}:CLASS" for name in CLASS_MEASURES)])
            raise InputError(f"--require {quoted(text)} names no measure; choose from {choices}.")
        low, high = MEASURES[measure].limits if label is None else (0, 1)
        if not low <= bound <= high:
            raise InputError(
                f"--require {quoted(text)} is out of range: {measure} is from {low:g} to {high:g}."
            )
        return cls(measure, bound, parts["operator"] == ">=", label and label.strip())

    def for_target(self, target: Target) -> Self:
        """Spell the class as the target does, and refuse a measure of the other task."""
        if self.label is not None:
            classes = require_classes(target, f"--require {self.measure}").classes
            label = classes.tolist()[class_position(classes, self.label)]
            return replace(self, label=category_text(label))
        if self.measure not in measures_of(target.task):
            raise InputError(
                f"--require: {self.measure} is no measure of {target.task}; choose from "
                f"{', '.join(measures_of(target.task))}."
            )
        return self

    def failure(self, scores: Mapping[str, float]) -> str | None:
        """Why the scores do not meet it, if they do not. An undefined score never does."""
        if self.label is None:
            name, noun = self.measure, MEASURES[self.measure].noun
        else:
            name = class_score_name(self.measure, self.label)
            noun = f"{self.measure} of {quoted(self.label)}"
        score = scores.get(name, math.nan)
        if math.isnan(score):
            return f"{noun} cannot be computed on these rows"
        shortfall = self.bound - score if self.is_minimum else score - self.bound
        if shortfall <= ROUNDING * abs(self.bound):
            return None
        side = "under the least" if self.is_minimum else "over the most"
        return f"{noun} is {score:.5g}, {side} allowed, {self.bound:g}"


@dataclass(frozen=True)
class Gate:
    """What the user requires of the scores, before the model's target is known."""

    required: tuple[Requirement, ...] = ()
    #: A minimum for the R² or the accuracy, which is balanced if the model's scoring is.
    min_score: float | None = None

    @classmethod
    def parse(cls, require: Sequence[str] | None, min_score: float | None = None) -> Self:
        if min_score is not None:
            require_number("The least score", min_score, "of at most 1", lambda score: score <= 1)
        return cls(tuple(map(Requirement.parse, require or ())), min_score)

    def requirements(self, target: Target, scoring: object) -> list[Requirement]:
        """The requirements for a model with this `scoring`. Refuse any that do not apply."""
        requirements = [requirement.for_target(target) for requirement in self.required]
        if self.min_score is None:
            return requirements
        measure = "r2"
        if target.task == ClassificationTarget.task:
            require_number("The least accuracy", self.min_score, "from 0 to 1", lambda s: s >= 0)
            measure = "balanced_accuracy" if scoring == "balanced_accuracy" else "accuracy"
        return [*requirements, Requirement(measure, self.min_score)]


def failures(requirements: Sequence[Requirement], scores: Mapping[str, float]) -> list[str]:
    return [reason for requirement in requirements if (reason := requirement.failure(scores))]
