"""Predict a stream of records without a store, in order and in bounded memory."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from foldline.jobs.predict.loading import select_device
from foldline.jobs.predict.results import Predictions
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins, split_into_batches

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from foldline.jobs.inputs.records import Records
    from foldline.jobs.predict.checkpoints import Checkpoints
    from foldline.jobs.profiles.input_plan import InputPlan
    from foldline.jobs.runner import Runner
    from foldline.schemas.predictors import Predictor

MAX_BATCH_ROWS = 1024
MIN_CHECKPOINTED_BATCHES = 8
"""A block of fewer full batches is a short run, which writes no checkpoints."""

_INPUT_FIELDS = {"pssm": "scores", "ss": "ss", "go": "go", "dssp": "dssp", "features": "features"}

logger = logging.getLogger("foldline")


def predict_records(runner: Runner, predictor: Predictor, records: Records, db: str | None = None) -> Predictions:
    """Predict records that are in memory.

    Parameters
    ----------
    runner : Runner
        Where the batches run.
    predictor : Predictor
        The model.
    records : Records
        The proteins, possibly none.
    db : str, optional
        A database to search for required inputs that ``records`` lacks.

    Returns
    -------
    Predictions
    """
    batches = list(predict_blocks(runner, predictor, [records] if len(records) else [], db))
    return Predictions.concatenate(batches) if batches else Predictions.create_empty(predictor)


def predict_blocks(
    runner: Runner, predictor: Predictor, blocks: Iterable[Records], db: str | None = None
) -> Iterator[Predictions]:
    """Predict blocks of records, and yield each batch of rows as soon as it and all earlier rows are done.

    A model that runs an encoder on sequences alone computes each distinct sequence of a block once, and checkpoints a
    long run, so that the same call resumes it after an interruption.

    Parameters
    ----------
    runner : Runner
        Where the batches run.
    predictor : Predictor
        The model.
    blocks : iterable of Records
        Non-empty blocks, all with the same kinds of input.
    db : str, optional
        A database to search for required inputs that the records lack.

    Yields
    ------
    Predictions
        Consecutive rows, in input order.
    """
    block_predictor = None
    for block in blocks:
        if block_predictor is None:
            block_predictor = _BlockPredictor(runner, select_device(predictor, runner), block.proteins, db)
        for rows, outputs in block_predictor.predict_block(block.proteins):
            proteins = block.proteins.slice_rows(rows)
            yield Predictions(predictor, block.ids[rows], block.descriptions[rows], proteins, outputs)
    if block_predictor is not None:
        block_predictor.remove_checkpoints()


def split_for_runner(lengths: NDArray[np.integer], predictor: Predictor, core_count: int) -> list[slice]:
    """Split proteins into batches of the predictor's preferred size, or smaller ones that occupy every core.

    Parameters
    ----------
    lengths : numpy.ndarray
        The proteins' lengths.
    predictor : Predictor
        The model.
    core_count : int
        The number of tasks that run concurrently.

    Returns
    -------
    list of slice
    """
    balanced_size = float(lengths.sum()) / (4 * core_count)
    min_size = predictor.batch_residues / (2 if predictor.resources else 32)  # a GPU is slow on small batches
    return split_into_batches(lengths, min(max(balanced_size, min_size), predictor.batch_residues), MAX_BATCH_ROWS)


class _BlockPredictor:
    """The state that the blocks of one run share: the broadcast model, the input plan and the checkpoints."""

    def __init__(self, runner: Runner, predictor: Predictor, first_block: Proteins, db: str | None) -> None:
        self._runner = runner
        self._predictor = predictor
        self._predictor_handle = runner.broadcast(predictor)
        self._checkpoints: Checkpoints | None = None
        self._input_plan: InputPlan | None = None
        self._predict_batch: Callable[[Proteins, Predictor], pa.Table] = _predict_batch
        missing_inputs = {
            kind: origins
            for kind, origins in predictor.required_inputs.items()
            if getattr(first_block, _INPUT_FIELDS[kind]) is None
        }
        if "features" in missing_inputs:
            cause = f"the model {predictor.reference} was trained on features from a file"
            raise InputError(cause, hint="give the same features of these proteins with `features_file`")
        if missing_inputs:
            from foldline.jobs.profiles.input_plan import plan_inputs
            from foldline.jobs.profiles.secondary_structure import select_shared_embeddings

            origins = {kind: next(iter(origins), "") for kind, origins in missing_inputs.items()}
            self._input_plan = plan_inputs(origins, db, len(first_block.residues), runner)
            if "ss" in missing_inputs and select_shared_embeddings(predictor.stored_extractors):
                makers = dict(self._input_plan.makers)
                del makers["ss"]
                self._input_plan = replace(self._input_plan, makers=makers)
                self._predict_batch = partial(_predict_batch_with_structure, device=runner.device)

    def predict_block(self, proteins: Proteins) -> Iterator[tuple[slice, pa.Table]]:
        """Yield consecutive ranges of the block's rows, with their outputs."""
        if self._input_plan is not None:
            proteins = self._input_plan.add_inputs(proteins, self._runner)
        if self._predictor.uses_encoder and not self._predictor.required_inputs and proteins.features is None:
            return self._predict_distinct_sequences(proteins)
        row_ranges = split_for_runner(proteins.lengths, self._predictor, self._runner.core_count)
        return zip(row_ranges, self._compute_batches([proteins.slice_rows(rows) for rows in row_ranges]), strict=True)

    def remove_checkpoints(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.remove_all()

    def _predict_distinct_sequences(self, proteins: Proteins) -> Iterator[tuple[slice, pa.Table]]:
        distinct_indices: dict[str, int] = {}
        indices = np.array([distinct_indices.setdefault(item, len(distinct_indices)) for item in proteins.sequences()])
        _, first_rows, repeat_counts = np.unique(indices, return_index=True, return_counts=True)
        distinct = Proteins.from_sequences(distinct_indices)
        if len(distinct.residues) > MIN_CHECKPOINTED_BATCHES * self._predictor.batch_residues:
            # These batches must not depend on the cores, or the run could not be resumed with more of them.
            index_ranges = split_into_batches(distinct.lengths, self._predictor.batch_residues, MAX_BATCH_ROWS)
            results = self._resume_batches([distinct.slice_rows(item) for item in index_ranges])
        else:
            index_ranges = split_for_runner(distinct.lengths, self._predictor, self._runner.core_count)
            results = self._compute_batches([distinct.slice_rows(item) for item in index_ranges])

        row_boundaries = [*first_rows.tolist(), len(proteins)]
        repeated_outputs: dict[int, pa.Table] = {}
        for index_range, outputs in zip(index_ranges, results, strict=True):
            for offset in np.flatnonzero(repeat_counts[index_range] > 1).tolist():
                repeated_outputs[index_range.start + offset] = outputs.slice(offset, 1)
            rows = slice(row_boundaries[index_range.start], row_boundaries[index_range.stop])
            if rows.stop - rows.start > len(outputs):
                outputs = pa.concat_tables(
                    repeated_outputs[index]
                    if index in repeated_outputs
                    else outputs.slice(index - index_range.start, 1)
                    for index in indices[rows].tolist()
                ).combine_chunks()
            yield rows, outputs

    def _resume_batches(self, batches: Sequence[Proteins]) -> Iterator[pa.Table]:
        from foldline.jobs.predict.checkpoints import Checkpoints

        checkpoints = self._checkpoints or Checkpoints(self._predictor.fingerprint)
        self._checkpoints = checkpoints
        saved_outputs = {index: checkpoints.read_outputs(batch) for index, batch in enumerate(batches)}
        saved_count = sum(len(outputs) for outputs in saved_outputs.values() if outputs is not None)
        if saved_count:
            logger.info("Resuming: %s sequences were done by an earlier run", f"{saved_count:,}")
        results = self._compute_batches([batch for index, batch in enumerate(batches) if saved_outputs[index] is None])
        with closing(results):
            for index, batch in enumerate(batches):
                outputs = saved_outputs.pop(index)
                if outputs is None:
                    outputs = next(results)
                    checkpoints.write_outputs(batch, outputs)
                yield outputs

    def _compute_batches(self, batches: Sequence[Proteins]) -> Generator[pa.Table, None, None]:
        yield from self._runner.map(
            self._predict_batch,
            batches,
            self._predictor_handle,
            title="Predicting",
            weight=lambda batch: len(batch.residues),
            resources=self._predictor.resources,
        )


def _predict_batch(proteins: Proteins, predictor: Predictor) -> pa.Table:
    return predictor.predict_batch(proteins)


def _predict_batch_with_structure(proteins: Proteins, predictor: Predictor, device: str) -> pa.Table:
    """Take the predicted ``ss`` and the model's embeddings from one forward pass."""
    from foldline.jobs.profiles.secondary_structure import compute_features_with_structure

    features = compute_features_with_structure(predictor.stored_extractors, proteins, device)
    return predictor.predict_features(proteins, np.hstack(features))
