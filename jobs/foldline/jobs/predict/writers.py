"""Write batches of predictions as they arrive, in each output format."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa

from foldline.formats.annotation_output import (
    Gff3Feature,
    UniqueNames,
    format_fasta_record,
    format_gff3_header,
    format_gff3_record,
    format_ss2,
    make_file_name,
)
from foldline.formats.io.output import TABLE_FORMATS, check_writable, infer_output_format, open_output
from foldline.formats.table_output import format_header, format_lines, format_rows, open_parquet_writer
from foldline.jobs.predict.results import Predictions
from foldline.schemas.errors import InputError
from foldline.schemas.predictors import Predictor, has_domain_column

BatchWriter = Callable[[Predictions], object]

DIRECTORY_FORMAT = "directory"
_SOURCE_COLUMNS = {
    "ss2": "ss3_probabilities",
    "zip": "ss3_probabilities",
    DIRECTORY_FORMAT: "ss3_probabilities",
    "fasta": "ss3",
    "fa": "ss3",
    "ss3": "ss3",
    "ss8": "ss8",
    "gff3": "domains",
    "gff": "domains",
}
"""The formats that are not tables, each with the output column that it is made from."""
OUTPUT_FORMATS = (*TABLE_FORMATS, *(name for name in _SOURCE_COLUMNS if name != DIRECTORY_FORMAT))

_BATCHES_PER_ROW_GROUP = 64
_GFF3_COLUMNS = ("domains", "topology", "disorder")
_GFF3_DOMAIN_ATTRIBUTES = {
    "Name": "fold",
    "class": "class",
    "Note": "fold_name",
    "nearest_domain": "nearest_domain",
    "cath": "cath",
}
_GFF3_REGION_TYPES = {
    ("topology", "S"): ("signal_peptide", "signal"),
    ("topology", "H"): ("transmembrane_helix", "helix"),
    ("topology", "B"): ("transmembrane_polypeptide_region", "strand"),
    ("disorder", "D"): ("intrinsically_unstructured_polypeptide_region", "disorder"),
}
"""The Sequence Ontology type and the ID prefix of a run of one state in a per-residue column."""


def supports_format(predictor: Predictor, format: str) -> bool:
    """Return whether a predictor has the outputs that a format needs.

    Parameters
    ----------
    predictor : Predictor
        The model.
    format : str
        One of ``OUTPUT_FORMATS``.
    """
    if format in TABLE_FORMATS:
        return True
    column = _SOURCE_COLUMNS[format]
    schema = predictor.output_schema
    if column == "domains":
        return has_domain_column(schema)
    if column not in schema.names:
        return False
    is_text: bool = schema.field(column).type == pa.string()  # a trained model's target may have any name
    return is_text == (column in ("ss3", "ss8"))


def resolve_format(predictor: Predictor, target: str, format: str | None = None) -> str:
    """Return an output's format, after checking that it can be written and that the predictor can fill it.

    Parameters
    ----------
    predictor : Predictor
        The model.
    target : str
        A file, a URL, ``-``, or a directory with a trailing slash.
    format : str, optional
        One of ``OUTPUT_FORMATS``. Default: the extension of ``target``.
    """
    if format is not None:
        if format not in OUTPUT_FORMATS:
            raise InputError(f"{format!r} is not an output format", hint=f"choose from {', '.join(OUTPUT_FORMATS)}")
        check_writable(target)
    elif target.endswith(("/", os.sep)):
        format = DIRECTORY_FORMAT
        check_writable(f"{target}protein.ss2")
    else:
        format = infer_output_format(target, OUTPUT_FORMATS)
    if not supports_format(predictor, format):
        missing = "domains" if _SOURCE_COLUMNS[format] == "domains" else "that kind of secondary structure"
        hint = f"write a table ({', '.join(TABLE_FORMATS)}), or use a built-in model"
        raise InputError(f"{predictor.reference} does not predict {missing}", source=target, hint=hint)
    return format


@contextmanager
def open_writer(first_batch: Predictions, target: str, format: str) -> Iterator[BatchWriter]:
    """Open an output for batches of predictions. A file is published when the block ends without an error.

    Parameters
    ----------
    first_batch : Predictions
        A batch that determines the header. It is not written.
    target : str
        The output.
    format : str
        The result of :func:`resolve_format`.

    Yields
    ------
    callable
        A function that writes one batch.
    """
    if format == DIRECTORY_FORMAT:
        if "://" not in target:
            os.makedirs(target, exist_ok=True)

        def write_file(name: str, content: bytes) -> None:
            with open_output(target + name) as stream:
                stream.write(content)

        yield _create_ss2_file_writer(write_file)
        return
    with open_output(target) as stream, _open_stream_writer(first_batch, stream, format) as write_batch:

        def write_and_flush(batch: Predictions) -> None:
            write_batch(batch)
            stream.flush()

        yield write_and_flush


def format_predictions(predictions: Predictions, format: str, spreadsheet: bool = False) -> bytes:
    """Return the complete content of an output.

    Parameters
    ----------
    predictions : Predictions
        All rows.
    format : str
        One of ``OUTPUT_FORMATS`` that the predictor supports.
    spreadsheet : bool, default False
        Escape text in a TSV that a spreadsheet would evaluate as a formula, as in a CSV.
    """
    stream = BytesIO()
    with _open_stream_writer(predictions, stream, format, spreadsheet) as write_batch:
        write_batch(predictions)
    return stream.getvalue()


def format_records(predictions: Predictions, format: str, spreadsheet: bool = False) -> tuple[str, list[str]]:
    """Return the header of a text output and each protein's part of it, so that a page can offer any subset.

    Parameters
    ----------
    predictions : Predictions
        All rows.
    format : str
        One of ``OUTPUT_FORMATS`` that the predictor supports, except ``parquet`` and ``zip``.
    spreadsheet : bool, default False
        As for :func:`format_predictions`.
    """
    if format in TABLE_FORMATS:
        table = predictions.to_table()
        header = format_header(table.column_names, format, spreadsheet).decode()
        return header, [f"{line}\n" for line in format_lines(table, format, spreadsheet).to_pylist()]
    header, iter_records = _create_record_formatter(predictions.predictor, format)
    return header, list(iter_records(predictions))


@contextmanager
def _open_stream_writer(
    first_batch: Predictions, stream: BinaryIO, format: str, spreadsheet: bool = False
) -> Iterator[BatchWriter]:
    if format == "parquet":
        with _open_parquet_batch_writer(first_batch, stream) as write_batch:
            yield write_batch
    elif format in TABLE_FORMATS:
        stream.write(format_header(first_batch.to_table().column_names, format, spreadsheet))
        yield lambda batch: stream.write(format_rows(batch.to_table(), format, spreadsheet))
    elif format == "zip":
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            yield _create_ss2_file_writer(archive.writestr)
    else:
        header, iter_records = _create_record_formatter(first_batch.predictor, format)
        stream.write(header.encode())
        yield lambda batch: stream.write("".join(iter_records(batch)).encode())


def _create_record_formatter(predictor: Predictor, format: str) -> tuple[str, Callable[[Predictions], Iterator[str]]]:
    """Return the header of an ss2, GFF3 or FASTA output, and a function that yields a batch's records."""
    if format == "ss2":
        return "", _iter_ss2_records
    if _SOURCE_COLUMNS[format] == "domains":
        sequence_ids = UniqueNames(ignore_case=False)
        return format_gff3_header(predictor.reference), partial(_iter_gff3_records, sequence_ids=sequence_ids)
    return "", partial(_iter_fasta_records, column=_SOURCE_COLUMNS[format])


@contextmanager
def _open_parquet_batch_writer(first_batch: Predictions, stream: BinaryIO) -> Iterator[BatchWriter]:
    """Collect small batches into row groups of a useful size."""
    pending: list[pa.Table] = []
    with open_parquet_writer(stream, first_batch.to_table().schema) as writer:

        def write_row_group() -> None:
            writer.write_table(pa.concat_tables(pending))
            pending.clear()

        def write_batch(batch: Predictions) -> None:
            pending.append(batch.to_table())
            if len(pending) >= _BATCHES_PER_ROW_GROUP:
                write_row_group()

        yield write_batch
        if pending:
            write_row_group()


def _create_ss2_file_writer(write_file: Callable[[str, bytes], None]) -> BatchWriter:
    file_names = UniqueNames(ignore_case=True)

    def write_batch(batch: Predictions) -> None:
        for protein_id, content in zip(batch.ids, _iter_ss2_records(batch), strict=True):
            write_file(f"{file_names.reserve_name(make_file_name(protein_id))}.ss2", content.encode())

    return write_batch


def _iter_ss2_records(batch: Predictions) -> Iterator[str]:
    columns = (batch.ids, batch.proteins.sequences(), batch.outputs["ss3"].to_pylist(), batch.list_ss3_probabilities())
    for protein_id, sequence, states, probabilities in zip(*columns, strict=True):
        yield format_ss2(protein_id, sequence, states, probabilities, batch.predictor.reference)


def _iter_fasta_records(batch: Predictions, column: str) -> Iterator[str]:
    for protein_id, description, states in zip(
        batch.ids, batch.descriptions, batch.outputs[column].to_pylist(), strict=True
    ):
        yield format_fasta_record(protein_id, f"{description} model={batch.predictor.reference}", states)


def _iter_gff3_records(batch: Predictions, sequence_ids: UniqueNames) -> Iterator[str]:
    rows = batch.outputs.select([name for name in _GFF3_COLUMNS if name in batch.outputs.column_names]).to_pylist()
    for protein_id, length, row in zip(batch.ids, batch.proteins.lengths.tolist(), rows, strict=True):
        yield format_gff3_record(sequence_ids.reserve_name(protein_id), length, _list_gff3_features(row))


def _list_gff3_features(row: dict[str, Any]) -> list[Gff3Feature]:
    features = []
    for domain in row["domains"]:
        ranges = [(item["start"], item["end"]) for item in domain["ranges"]]
        attributes = {name: domain.get(field) for name, field in _GFF3_DOMAIN_ATTRIBUTES.items()}
        features.append(Gff3Feature("polypeptide_domain", "domain", ranges, domain["fold_confidence"], attributes))
    for (column, state), (feature_type, id_prefix) in _GFF3_REGION_TYPES.items():
        for match in re.finditer(f"{state}+", row.get(column, "")):
            features.append(Gff3Feature(feature_type, id_prefix, [(match.start() + 1, match.end())]))
    return features
