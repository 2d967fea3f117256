"""The export job: stream a dataset's features or sequences to one file, in the dataset's order and bounded memory."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.formats.annotation_output import format_fasta_record
from foldline.formats.io.locations import format_location
from foldline.formats.io.output import TABLE_FORMATS, infer_output_format, open_output
from foldline.formats.matrix_output import (
    HDF5_ID_ATTRIBUTE,
    ProteinFeatures,
    format_libsvm_lines,
    write_hdf5,
    write_npz,
)
from foldline.formats.table_output import write_tables
from foldline.jobs.feature_frames import build_feature_table, build_key_table, extract_selection, get_position_columns
from foldline.jobs.matrices import MatrixRead, get_matrix_rows, get_row_offsets, is_per_residue, plan_reads
from foldline.jobs.runner import Runner
from foldline.jobs.selection import build_protein_table, select_labels, select_proteins
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.families import Extractor, get_column_names
from foldline.schemas.labels import parse_numeric_label
from foldline.schemas.options.store import ExportOptions
from foldline.schemas.proteins import split_into_batches
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

HDF5_FORMATS = ("h5", "hdf5")
FASTA_FORMATS = ("fasta", "fa", "faa")
FEATURE_FORMATS = (*TABLE_FORMATS, "npz", "libsvm", *HDF5_FORMATS)
SEQUENCE_FORMATS = (*TABLE_FORMATS, *FASTA_FORMATS)
BLOCK_VALUES = 2_000_000
BLOCK_RESIDUES = 32_000_000

_PROTEIN_COLUMNS = ["id", "description", "length", "sequence"]

logger = logging.getLogger("foldline")


class _Block(NamedTuple):
    """Consecutive rows of a matrix, from the row ``start``."""

    start: int
    values: NDArray[np.float32]


def export_dataset(store: Store, runner: Runner, options: ExportOptions) -> None:
    """Write a dataset's features, extracting those that are missing, or else its sequences.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Where missing features are extracted.
    options : ExportOptions
        What to write, and where.
    """
    output_format = infer_output_format(options.output, list(dict.fromkeys(FEATURE_FORMATS + SEQUENCE_FORMATS)))
    if options.features and output_format not in FEATURE_FORMATS:
        raise InputError("a FASTA file cannot contain features", hint="omit `features`, or write a table")
    if not options.features and output_format not in SEQUENCE_FORMATS:
        raise InputError(f"a .{output_format} file contains features", hint="name them with `features`")
    if output_format == "libsvm" and len(options.labels) > 1:
        raise InputError("a LIBSVM file contains one label", hint="name only one")
    dataset = store.datasets.open(options.dataset)
    for label in options.labels:
        dataset.get_label(label)  # refuse an unknown label before the extraction
    if options.features:
        content = _export_features(store, runner, dataset, options, output_format)
    else:
        content = _export_sequences(store, dataset, options, output_format)
    if options.output != "-":
        logger.info("Wrote %s to %s", content, format_location(options.output))


def _export_sequences(store: Store, dataset: Dataset, options: ExportOptions, output_format: str) -> str:
    dataset = select_proteins(store, dataset, None, options.where)
    is_fasta = output_format in FASTA_FORMATS
    labels = select_labels(dataset, options.labels or ([] if is_fasta else dataset.labels), _PROTEIN_COLUMNS)

    def read_batch(batch: slice) -> pa.Table:
        batch_labels = {name: column[batch] for name, column in labels.items()}
        return build_protein_table(store, replace(dataset, table=dataset.table[batch]), batch_labels, True)

    tables = map(read_batch, split_into_batches(dataset.lengths, BLOCK_RESIDUES, len(dataset)) or [slice(0, 0)])
    if is_fasta:
        with open_output(options.output) as stream:
            for table in tables:
                stream.write("".join(_format_fasta_row(row, labels) for row in table.to_pylist()).encode())
    else:
        write_tables(tables, options.output, output_format)
    return f"{len(dataset):,} proteins"


def _format_fasta_row(row: dict[str, Any], labels: Iterable[str]) -> str:
    """Put the labels before the description as NAME=VALUE, the form that biotrainer reads."""
    fields = [f"{name}={row[name]}" for name in labels if row[name] is not None]
    return format_fasta_record(row["id"], " ".join([*fields, row["description"] or ""]).strip(), row["sequence"])


def _export_features(store: Store, runner: Runner, dataset: Dataset, options: ExportOptions, output_format: str) -> str:
    dataset, extractors = extract_selection(store, runner, dataset, options.features, None, options.where)
    names = get_column_names(extractors)
    offsets = get_row_offsets(dataset, extractors)
    shape = (int(offsets[-1]), len(names))
    key_columns = ["id", *get_position_columns(extractors)]
    reserved_names = {"npz": [*key_columns, "ids", "X", "columns"], **dict.fromkeys(HDF5_FORMATS, (HDF5_ID_ATTRIBUTE,))}
    labels = select_labels(dataset, options.labels, reserved_names.get(output_format, [*key_columns, *names]))
    local_runner = Runner(runner.threads)
    map_in_threads = partial(local_runner.map, title="Formatting")

    with runner.progress("Exporting", shape[0]) as advance:

        def iter_blocks() -> Iterator[_Block]:
            for block in _read_blocks(local_runner, plan_reads(store, dataset, extractors), offsets, len(names)):
                yield block
                advance(len(block.values))

        if output_format in HDF5_FORMATS:
            write_hdf5(_split_by_protein(dataset, extractors, labels, iter_blocks()), names, options.output)
            return f"{shape[0]:,} rows of {shape[1]:,} features"
        keys = build_key_table(dataset, extractors, labels)
        if output_format == "npz":
            arrays = {("ids" if name == "id" else name): _convert_to_numpy(keys[name]) for name in keys.column_names}
            arrays["columns"] = np.array(names, str)
            write_npz((block.values for block in iter_blocks()), shape, arrays, options.output)
        elif output_format == "libsvm":
            codes = _encode_libsvm_labels(keys, list(labels))
            with open_output(options.output) as stream:
                stream.writelines(map_in_threads(partial(_format_libsvm_block, codes), iter_blocks()))
        else:
            tables = map(partial(_build_block_table, keys, names), iter_blocks())
            write_tables(tables, options.output, output_format, map_in_threads)
    return f"{shape[0]:,} rows of {shape[1]:,} features"


def _read_blocks(
    runner: Runner, reads: Sequence[MatrixRead], offsets: NDArray[np.int64], width: int
) -> Iterator[_Block]:
    """Yield the matrix from top to bottom, reading each stored part once however the dataset is shuffled.

    A part's rows are spilled to a temporary file for each block until that block is complete.
    """
    row_count = int(offsets[-1])
    # Each spill file gets one write for each part, so a large matrix has larger blocks.
    block_values = max(BLOCK_VALUES, min(4 * BLOCK_VALUES, row_count * width // 200))
    block_rows = max(1, block_values // max(width, 1))
    block_count = max(1, math.ceil(row_count / block_rows))
    spilled_regions: list[list[tuple[NDArray[np.int32], slice]]] = [[] for _ in range(block_count)]
    with tempfile.TemporaryDirectory(prefix="foldline-export-") as directory:

        def assemble_block(number: int) -> _Block:
            values = np.empty((min(block_rows, row_count - number * block_rows), width), np.float32)
            spill_path = Path(directory, str(number))
            with open(spill_path, "a+b") as spill_file:
                spill_file.seek(0)
                for rows, columns in spilled_regions[number]:
                    shape = (len(rows), columns.stop - columns.start)
                    data = spill_file.read(values.itemsize * math.prod(shape))
                    values[rows, columns] = np.frombuffer(data, np.float32).reshape(shape)
            spill_path.unlink()
            spilled_regions[number].clear()
            return _Block(number * block_rows, values)

        next_block = 0
        for read, values in zip(reads, runner.map(MatrixRead.read_values, reads, title="Reading"), strict=True):
            rows = get_matrix_rows(offsets, read.feature_slice.positions)
            numbers, starts = np.unique(rows // block_rows, return_index=True)
            while next_block < numbers[0]:  # reads are sorted by their first row, so this block is complete
                yield assemble_block(next_block)
                next_block += 1
            for number, start, stop in zip(numbers, starts, [*starts[1:], len(rows)], strict=True):
                spilled_regions[number].append(((rows[start:stop] % block_rows).astype(np.int32), read.columns))
                with open(Path(directory, str(number)), "ab") as spill_file:
                    spill_file.write(values[start:stop].tobytes())
        yield from map(assemble_block, range(next_block, block_count))


def _split_by_protein(
    dataset: Dataset, extractors: Sequence[Extractor], labels: dict[str, pa.ChunkedArray], blocks: Iterator[_Block]
) -> Iterator[ProteinFeatures]:
    per_residue = is_per_residue(extractors)
    label_values = {name: column.to_pylist() for name, column in labels.items()}
    row_counts = np.diff(get_row_offsets(dataset, extractors)).tolist()
    pending_rows = next(blocks).values
    for index, (protein_id, row_count) in enumerate(zip(dataset.table["id"].to_pylist(), row_counts, strict=True)):
        while len(pending_rows) < row_count:
            pending_rows = np.concatenate([pending_rows, next(blocks).values])
        protein_labels = {name: values[index] for name, values in label_values.items() if values[index] is not None}
        yield ProteinFeatures(protein_id, pending_rows[:row_count] if per_residue else pending_rows[0], protein_labels)
        pending_rows = pending_rows[row_count:]
    next(blocks, None)  # lets the generator delete its temporary files


def _build_block_table(keys: pa.Table, names: Sequence[str], block: _Block) -> pa.Table:
    return build_feature_table(keys.slice(block.start, len(block.values)), block.values, names)


def _format_libsvm_block(codes: pa.Array, block: _Block) -> bytes:
    return format_libsvm_lines(block.values, codes.slice(block.start, len(block.values)))


def _convert_to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    return np.array(column.fill_null("").to_pylist(), str) if column.type == pa.string() else np.asarray(column)


def _encode_libsvm_labels(keys: pa.Table, labels: Sequence[str]) -> pa.Array:
    """Give each row the number that LIBSVM requires: a numeric label's value, or else its class's rank from 1."""
    if not labels:
        return pa.repeat("0", len(keys))
    column = keys[labels[0]].combine_chunks()
    if column.null_count:
        unlabeled_ids = pc.unique(keys["id"].filter(column.is_null())).to_pylist()
        raise InputError(f"{format_names(unlabeled_ids)} lack a {labels[0]}")
    if parse_numeric_label(column) is not None:
        return column
    classes = pc.unique(column).sort()
    legend = ", ".join(f"{number} = {name}" for number, name in enumerate(classes.to_pylist(), 1))
    logger.warning("Labels: %s", legend)
    return pc.add(pc.index_in(column, classes), 1).cast(pa.string())
