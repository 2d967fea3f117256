"""The ``predict`` operation: check the options, choose between files and a dataset, and write every output."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from foldline.formats.io.locations import InMemoryFile, format_location
from foldline.jobs.predict.loading import open_predictor
from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.sources import check_no_input_is_overwritten, find_source_dataset, is_pipe
from foldline.jobs.predict.writers import open_writer, resolve_format
from foldline.schemas.errors import InputError
from foldline.schemas.options.predict import PredictOptions

if TYPE_CHECKING:
    from foldline.jobs.runner import Runner
    from foldline.schemas.predictors import Predictor
    from foldline.storage.store import Store

_JOINED_INPUTS = ("pssm", "ss", "go")

logger = logging.getLogger("foldline")


def run_prediction(store: Store, runner: Runner, options: PredictOptions) -> Iterator[Predictions]:
    """Predict, and write each batch to every output before yielding it.

    The options are checked before any input is read. Files are published once the iterator is exhausted.

    Parameters
    ----------
    store : Store
        The store of datasets and trained models. Predicting files does not create it.
    runner : Runner
        Where the batches run.
    options : PredictOptions
        The sources, the model and the outputs.

    Yields
    ------
    Predictions
        At least one batch, which is empty if there is no protein.
    """
    predictor = open_predictor(store, options.model)
    formats = [resolve_format(predictor, target, options.format) for target in options.output]
    if options.report is not None:
        from foldline.platform.reports import check_report_path

        check_report_path(options.report)
    check_no_input_is_overwritten([*options.list_paths("input"), options.model], options.list_paths("output"))
    options = _drop_unused_inputs(options, predictor)

    reference = find_source_dataset(store, options.sources)
    if reference is None:
        if runner.client is None:
            predictor.preload_weights()
        batches = _predict_files(runner, predictor, options)
    else:
        batches = _predict_dataset(store, runner, predictor, reference, options)
    first_batch = next(batches, None) or Predictions.create_empty(predictor)

    protein_count = 0
    report_batches = []
    with ExitStack() as stack:
        header_batch = replace(first_batch, has_probabilities=options.probabilities)
        writers = [
            stack.enter_context(open_writer(header_batch, target, format))
            for target, format in zip(options.output, formats, strict=True)
        ]
        for batch in chain([first_batch], batches):
            batch = replace(batch, has_probabilities=options.probabilities)
            for write_batch in writers:
                write_batch(batch)
            if options.report is not None:
                report_batches.append(batch)
            protein_count += len(batch)
            yield batch
    _log_outputs(options.output, formats, protein_count)
    if options.report is not None:
        title = reference or _name_sources(options.sources)
        _write_report(Predictions.concatenate(report_batches), title, options.report)


def _predict_files(runner: Runner, predictor: Predictor, options: PredictOptions) -> Iterator[Predictions]:
    from foldline.jobs.inputs.records import iter_record_batches
    from foldline.jobs.predict.blocks import group_into_blocks
    from foldline.jobs.predict.streaming import predict_blocks

    sources = options.sources or [_convert_sequences(options.sequences)]
    blocks = group_into_blocks(iter_record_batches(runner, sources, options), any(map(is_pipe, sources)))
    return predict_blocks(runner, predictor, blocks, options.db)


def _predict_dataset(
    store: Store, runner: Runner, predictor: Predictor, reference: str, options: PredictOptions
) -> Iterator[Predictions]:
    from foldline.jobs.predict.datasets import predict_dataset

    for name in (*_JOINED_INPUTS, "features_file"):
        if getattr(options, name):
            hint = f"add them with `foldline ingest {reference.partition('@')[0]} --{name.replace('_', '-')} ...`"
            raise InputError(f"{reference} is a dataset, which brings its own inputs", hint=hint)
    for dataset in store.datasets.iter_slices(reference):
        yield from predict_dataset(store, runner, predictor, dataset, options.db)


def _convert_sequences(sequences: Any) -> Any:
    """Convert the ``sequences`` option to a source that the readers accept."""
    if isinstance(sequences, str):
        return InMemoryFile("sequences", sequences)
    if hasattr(sequences, "items"):
        return sequences
    return {f"sequence_{number}": sequence for number, sequence in enumerate(sequences, 1)}


def _drop_unused_inputs(options: PredictOptions, predictor: Predictor) -> PredictOptions:
    unused_kinds = [kind for kind in _JOINED_INPUTS if getattr(options, kind) and kind not in predictor.required_inputs]
    if unused_kinds:
        logger.warning("%s does not use %s", predictor.reference, " or ".join(f"`{kind}`" for kind in unused_kinds))
    empty_inputs: dict[str, Any] = dict.fromkeys(unused_kinds, ())
    return replace(options, **empty_inputs)


def _log_outputs(targets: Sequence[str], formats: Sequence[str], protein_count: int) -> None:
    for target, format in zip(targets, formats, strict=True):
        name = "standard output" if target == "-" else format_location(target)
        if format == "ss2" and protein_count > 1:
            logger.warning("%s holds several proteins; for one .ss2 file each, name a .zip or a DIRECTORY/", name)
        if target != "-":
            logger.info("Wrote %s predictions to %s", f"{protein_count:,}", name)


def _name_sources(sources: Sequence[Any]) -> str:
    paths = [source for source in sources if isinstance(source, str) and source != "-"]
    return ", ".join(os.path.basename(format_location(path)) for path in paths) or "Predictions"


def _write_report(predictions: Predictions, title: str, path: str) -> None:
    from foldline.platform.reports import write_page
    from foldline.platform.reports.predictions import render_prediction_report

    write_page(render_prediction_report(predictions, title), path)
