"""Predicting a table of any size, from a model folder to a published output and its summary."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.engine.model import Model, RowFinder
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import make_runner
from knn_dask.inspection.decisions import class_weight_notes, rare_label
from knn_dask.inspection.familiarity import require_neighborhoods
from knn_dask.inspection.feature_statistics import Shift, with_feature_statistics
from knn_dask.inspection.requirements import HeldBackError, Requirement, failures
from knn_dask.inspection.updates import refit_note, refit_reasons
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.tasks import Call, Task, task
from knn_dask.persistence.reading import read_predictor
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, SavedModel
from knn_dask.storage.folders import open_folder
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import stamps_by_url
from knn_dask.workflows.predict.input import (
    Chunk,
    EncodedChunk,
    PredictionInput,
    count_chunks,
    iter_chunks,
    listing_bad_rows,
    read_chunk,
)
from knn_dask.workflows.predict.output import OutputOptions, PartBuilder, PredictionLimits
from knn_dask.workflows.predict.parts import (
    OutputKind,
    PartWriter,
    check_chunk_rows,
    chunk_size,
    publish_parts,
    refuse_nested,
)
from knn_dask.workflows.predict.sample import SearchedSample, is_sampled, rows_to_search
from knn_dask.workflows.predict.scores import ChunkCounts, ClassifierScores, RegressorScores

OUTPUT = OutputKind(
    name="predictions",
    progress_label="Predicting",
    csv_header=rb'"row",.*"prediction"(\n|,"(proba_|lower"|unfamiliar"|answer"|neighbor_1_))',
    parquet_options={
        "use_dictionary": ["prediction"],
        "column_encoding": {"row": "DELTA_BINARY_PACKED"},
        "write_statistics": ["row"],
    },
    # Every input row is either in the part or listed as bad.
    part_rows=lambda chunk, counts: chunk.rows - len(counts.bad_rows),
)
#: The most columns that `Explainer.describe` gives, for sizing the chunks.
COLUMNS_PER_NEIGHBOR = 7


@dataclass(frozen=True)
class PredictionResult:
    """The summary of a prediction run. The field names are the keys of ``--json``."""

    #: The rows that were predicted. The `bad_rows` are not among them.
    rows: int
    bad_rows: int
    #: The rows that an interrupted run had already predicted.
    resumed_rows: int
    abstained: int
    #: Each class label with the number of rows predicted as it.
    predictions: list[tuple[Any, int]]
    #: By column, the number of missing values, and of categories not seen in training.
    missing: dict[str, int]
    unseen: dict[str, int]
    unseen_examples: dict[str, list[str]]
    shifted: list[Shift]
    #: The share of unfamiliar rows, if the model can tell.
    unfamiliar: float | None
    #: How many rows that share comes from, if they are only a sample.
    unfamiliar_sample: int | None
    target: str | None
    #: The scores against the target column, if the input has it.
    score: ClassifierScores | RegressorScores | None
    #: With a score: what the held-out rows of `fit` score under the same options.
    expected: dict[str, float] | None
    #: With a score: a class so rare in training that accuracy misleads.
    rare_class: str | None
    notes: list[str]


class PredictionsHeldBackError(HeldBackError):
    """The predictions were beyond their limits. `result` describes them."""

    def __init__(self, message: str, result: PredictionResult) -> None:
        super().__init__(message)
        self.result = result


def predict(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    ids: Sequence[str] = (),
    output_options: OutputOptions | None = None,
    options: ReadOptions | None = None,
    chunk_rows: int | None = None,
    limits: PredictionLimits | None = None,
    bad_rows: PathLike | None = None,
) -> PredictionResult:
    """Predict every row of `data` on the current scheduler, and publish the result as `out`.

    `out` is a folder for Parquet, or one file if its name ends in .csv. `ids` are input columns
    to copy to it. An unreadable row is an error, unless `bad_rows` names a CSV file to list it
    in. A result beyond the `limits` raises `PredictionsHeldBackError`.

    A run that fails leaves any earlier result as it was. The next run reuses its finished
    chunks, provided that the model, the input and the options are still the same.
    """
    output_options = output_options or OutputOptions()
    limits = limits or PredictionLimits()
    check_chunk_rows(chunk_rows)
    refuse_nested("--out", out, model, data)
    if bad_rows is not None:
        refuse_nested("--bad-rows", bad_rows, model, data, out)
    model_folder = open_folder(model, KIND, FORMAT_VERSION)
    saved = read_predictor(model_folder)
    fitted = with_feature_statistics(saved.model)
    if output_options.explain > fitted.n_rows:
        raise InputError(f"--explain takes at most the model's {fitted.n_rows:,} training rows.")
    options = replace(options or ReadOptions(), keep_ragged=bad_rows is not None)
    source = PredictionInput(data, options, fitted, saved.model.origin, ids)
    requirements = _check_limits(limits, saved, source)
    builder = PartBuilder(fitted, output_options, limits, source)
    tasks = ChunkTasks(source, fitted, builder, chunk_rows)
    stamps = stamps_by_url(source.table.sources)
    settings = source.options, source.ids, output_options, builder.searches_all, tasks.chunk_rows
    key = repr((__version__, model_folder.fingerprint, stamps, settings))
    inputs = [model_folder.root.url, *stamps]
    with (
        publish_parts(out, OUTPUT, inputs, key) as folder,
        listing_bad_rows(bad_rows, source.reader.names, inputs) as list_bad_rows,
    ):
        parts = PartWriter(folder, OUTPUT)
        total = ChunkCounts()
        with closing(tasks.run(parts)) as chunk_counts:
            for counts in chunk_counts:
                total.add(counts)
                list_bad_rows(counts.bad_rows)
        if stamps_by_url(source.table.sources) != stamps:
            raise InputError(f"{data} changed while it was read; run again when it is complete.")
        if total.set_aside and not total.rows:
            raise InputError(f"No row of {data} can be read. {counts.bad_rows[-1].reason}")
        result = _summarize(total, parts.resumed_rows, fitted, source, builder)
        _hold_back_if_bad(result, limits.max_unfamiliar, requirements)
    return result


def _check_limits(
    limits: PredictionLimits, saved: SavedModel, source: PredictionInput
) -> list[Requirement]:
    """Refuse limits that cannot be checked, and return the requirements on scores."""
    if limits.max_unfamiliar is not None:
        require_neighborhoods(saved.model, "Finding unfamiliar rows")
    target = saved.model.target
    requirements = limits.gate.requirements(target, saved.parameters.get("scoring"))
    if requirements and source.target is None:
        option = "--require" if limits.gate.required else "--min-score"
        name = saved.model.origin.target
        column = quoted(name) if name else "known to be the target"
        raise InputError(f"{option} needs labels, but the input has no column {column}.")
    return requirements


def _summarize(
    counts: ChunkCounts,
    resumed_rows: int,
    model: Model,
    source: PredictionInput,
    builder: PartBuilder,
) -> PredictionResult:
    def in_order(by_column: dict[str, Any]) -> dict[str, Any]:
        return {name: by_column[name] for name in source.features if name in by_column}

    notes = [*source.notes, *class_weight_notes(model)]
    task_output = builder.task_output
    if task_output.conformal is not None:
        notes += task_output.conformal.notes(model.target)
    if reasons := refit_reasons(model):
        notes.append(refit_note(reasons))
    labels = model.classes.tolist() if model.target.n_classes else []
    score = task_output.score(counts)
    in_period_share = counts.in_period / max(counts.rows, 1)
    n_unfamiliar, n_searched = _count_unfamiliar(counts, builder.searches_all)
    is_known = builder.familiarity is not None and (n_searched > 0 or not counts.rows)
    return PredictionResult(
        rows=counts.rows,
        bad_rows=counts.set_aside,
        resumed_rows=resumed_rows,
        abstained=counts.abstained,
        predictions=[(label, counts.predicted[j]) for j, label in enumerate(labels)],
        missing=in_order(counts.missing),
        unseen=in_order(counts.unseen),
        unseen_examples=in_order(counts.examples),
        shifted=builder.shift_check.shifts(counts.histograms) if counts.histograms else [],
        unfamiliar=n_unfamiliar / max(n_searched, 1) if is_known else None,
        unfamiliar_sample=n_searched if is_known and n_searched < counts.rows else None,
        target=source.target,
        score=score,
        expected=None if score is None else task_output.held_out_scores(model, in_period_share),
        rare_class=None if score is None else rare_label(model),
        notes=notes,
    )


def _count_unfamiliar(counts: ChunkCounts, searches_all: bool) -> tuple[int, int]:
    """The number of unfamiliar rows, and that of the rows among which they were counted."""
    if searches_all:
        return counts.unfamiliar, counts.rows
    n_rows = counts.rows + counts.set_aside
    return (
        int(is_sampled(counts.unfamiliar_rows, n_rows).sum()),
        int(is_sampled(counts.searched_rows, n_rows).sum()),
    )


def _hold_back_if_bad(
    result: PredictionResult, max_unfamiliar: float | None, requirements: Sequence[Requirement]
) -> None:
    reasons = []
    unfamiliar = result.unfamiliar
    if max_unfamiliar is not None and unfamiliar is not None and unfamiliar > max_unfamiliar:
        share = f"{unfamiliar:.1%} of the rows are unfamiliar"
        reasons.append(f"{share}, over the most allowed, {max_unfamiliar:.1%}")
    if requirements:
        if result.score is None:
            raise InputError("A required score needs labels, but no answered row has one.")
        reasons += [f"the {reason}" for reason in failures(requirements, result.score.by_name())]
    if reasons:
        why = ", and ".join(reasons)
        message = f"The predictions were held back: {why}. Any earlier ones stay."
        raise PredictionsHeldBackError(message, result)


class ChunkTasks:
    """The tasks that predict the input in chunks of up to `chunk_rows` rows, one part each."""

    def __init__(
        self, source: PredictionInput, model: Model, builder: PartBuilder, chunk_rows: int | None
    ) -> None:
        self._builder = builder
        self._source = source
        self._model = model
        persisted = model.persisted()
        self._runner = make_runner(persisted, builder.required_outputs())
        self._sample_runner = None
        if builder.familiarity is not None and not builder.searches_all:
            outputs = Outputs(prediction=False, nearest_distance=True)
            self._sample_runner = make_runner(persisted, outputs)
        explain_columns = COLUMNS_PER_NEIGHBOR * builder.options.explain
        width = model.schema.width + model.target.width + explain_columns
        self.chunk_rows = chunk_size(self._runner, source.estimated_rows, width, chunk_rows)
        if chunk_rows is None and builder.contributor is not None:
            self.chunk_rows = min(self.chunk_rows, builder.contributor.walker.max_block_rows)

    def run(self, parts: PartWriter) -> Generator[ChunkCounts, None, None]:
        """Write the parts that are not finished, and yield every chunk's counts in order."""
        source = self._source
        reader, builder = broadcast(source.reader), broadcast(self._builder)
        finder = RowFinder(self._model.rows) if self._builder.options.explain else None

        def part(chunk: Chunk) -> Call:
            read = task(read_chunk, reader, chunk.start, chunk.block, source.options.keep_ragged)
            answer = self._runner.task(Call(EncodedChunk.as_rows, read))
            neighbors = finder.task(task(getitem, answer, "neighbor_row")) if finder else None
            sample = self._sample(chunk, read)
            return Call(PartBuilder.build, builder, read, answer, neighbors, sample)

        return parts.write(
            iter_chunks(source.table, source.reader.names, self.chunk_rows, parts.finished),
            part,
            n_chunks=count_chunks(source.group_rows, self.chunk_rows),
            window=(self._sample_runner or self._runner).window,
        )

    def _sample(self, chunk: Chunk, read: Task) -> Call | None:
        """The `SearchedSample` of a chunk, unless all rows are searched or none need be."""
        if self._sample_runner is None:
            return None
        is_length_known = self._source.group_rows is not None
        min_rows = self._source.estimated_rows if is_length_known else chunk.start + chunk.rows
        rows = Call(rows_to_search, read, min_rows)
        return Call(SearchedSample, rows, self._sample_runner.task(rows))
