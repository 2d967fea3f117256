"""The ingest job: read proteins and their annotations, and commit them as a dataset's next version."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from foldline.jobs.ingest.builder import DatasetBuilder
from foldline.jobs.ingest.summary import IngestSummary, log_summary
from foldline.jobs.inputs.label_values import check_label_names, rename_reserved_labels
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, describe_source, describe_sources, flatten_sources
from foldline.jobs.inputs.sequences import build_proteins, create_reader, describe_empty_input
from foldline.jobs.inputs.splits import iter_splits
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.options.inputs import IngestOptions
from foldline.schemas.proteins import Proteins
from foldline.storage.datasets import Dataset, validate_name
from foldline.storage.segments import NO_SEGMENT
from foldline.storage.store import Store

_TRACK_KINDS: tuple[InputKind, ...] = ("pssm", "ss", "dssp")
_BATCH_ROWS = 8192
_MAX_RECORDED_SOURCES = 20


def ingest_dataset(store: Store, runner: Runner, options: IngestOptions) -> IngestSummary:
    """Add to a dataset by id or, with ``replace``, make it exactly the inputs. A failure stores nothing.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Runs the parsers.
    options : IngestOptions
        The dataset and its inputs.

    Returns
    -------
    IngestSummary
    """
    name = validate_name("dataset", options.dataset)
    sequence_sources = flatten_sources(options.fasta)
    joined_sources = _list_joined_sources(options)
    if not sequence_sources and (options.replace or not joined_sources):
        raise InputError("there are no proteins to ingest", hint="give a FASTA file, or a table of sequences")
    if not sequence_sources and options.set_label:
        raise InputError("`set_label` applies to the proteins of sequence files, and none is given")
    stored_labels = [] if options.replace else _get_stored_labels(store, name, must_exist=not sequence_sources)
    reader = create_reader(runner, options)

    with DatasetBuilder(store, runner, name, replace=options.replace, report_errors=reader.report_errors) as builder:
        if sequence_sources:
            constant_labels = _get_constant_labels(options, reader)
            builder.add_sequences(iter_splits(reader, sequence_sources, constant_labels=constant_labels))
            reader.notices += builder.notices
            if not builder.record_count:
                raise describe_empty_input(reader, sequence_sources)
        joiner = _InputJoiner(builder, reader, options)
        if joined_sources:
            joiner.join_inputs()
        all_sources = [*sequence_sources, *joined_sources]
        label_names = list(dict.fromkeys([*builder.ingested_label_names, *joiner.label_names]))
        check_label_names(label_names, stored_labels, describe_sources(all_sources))
        result = builder.commit(sources=list(map(describe_source, all_sources[:_MAX_RECORDED_SOURCES])))

    summary = IngestSummary(
        dataset=result.reference,
        name=name,
        version=result.version,
        changed=result.changed,
        proteins=result.protein_count,
        residues=result.residue_count,
        added=result.added_count,
        new_sequences=result.changed_sequence_count,
        dropped=dict(result.dropped_inputs),
        labels=list(result.labels),
        unlabelled={label: result.null_counts[label] for label in label_names},
        renamed_labels=reader.renamed_labels,
        repeated=result.repeated_count,
        joined=joiner.joined_counts,
        joined_by_sequence=joiner.joined_by_sequence_counts,
        without_go=joiner.unannotated_count,
        unmatched={option: len(keys) for option, keys in joiner.unmatched.items()},
        ignored_files=len(reader.ignored_files),
        notices=dict(reader.notices),
        skipped=reader.skipped,
    )
    log_summary(summary, joiner.unmatched)
    reader.log_notices()
    return summary


def _list_joined_sources(options: IngestOptions) -> list[Any]:
    assignments = [*options.list_assignments("residue_labels"), *options.list_assignments("features_file")]
    assigned_sources = [source for _, source in assignments]
    return flatten_sources([options.labels, options.pssm, options.ss, options.dssp, options.go, assigned_sources])


def _get_stored_labels(store: Store, name: str, must_exist: bool) -> list[str]:
    try:
        return list(store.datasets.get_entry(name).info["labels"])
    except NotFoundError as error:
        if must_exist:
            raise NotFoundError(f"{error}; to create a dataset, give its FASTA file too") from None
        return []


def _get_constant_labels(options: IngestOptions, reader: InputReader) -> dict[str, str]:
    columns: dict[str, list[str]] = {}
    for name, value in options.list_assignments("set_label"):
        text = str(value).strip()
        if columns.setdefault(name, [text]) != [text]:
            raise InputError(f"`set_label` gives {name} two values", hint="ingest each class's files separately")
    return {name: cells[0] for name, cells in rename_reserved_labels(columns, reader.renamed_labels).items()}


class _InputJoiner:
    """Joins labels and inputs to the proteins of a draft, and counts the outcome.

    Each join is imported where it is used, so that ingesting only sequences starts quickly.
    """

    def __init__(self, builder: DatasetBuilder, reader: InputReader, options: IngestOptions) -> None:
        self.label_names: list[str] = []
        self.joined_counts: dict[str, int] = {}
        self.joined_by_sequence_counts: dict[str, int] = {}
        self.unmatched: dict[str, list[str]] = {}
        self.unannotated_count = 0
        self._builder = builder
        self._reader = reader
        self._options = options

    def join_inputs(self) -> None:
        options = self._options
        draft = self._builder.load_draft()
        descriptions = draft.table["description"].fill_null("").to_pylist()
        index = ProteinIndex(draft.table["id"].to_pylist(), descriptions, self._builder.read_sequences)
        if options.labels or options.residue_labels:
            self._join_labels(index)
        for kind in _TRACK_KINDS:
            sources = flatten_sources(getattr(options, kind))
            if sources:
                self._join_tracks(index, kind, sources)
        if flatten_sources(options.go):
            self._join_go_terms(index)
        if options.features_file:
            self._join_features(draft, index, [*draft.labels, *self.label_names])

    def _join_labels(self, index: ProteinIndex) -> None:
        from foldline.jobs.inputs.labels import LabelColumns
        from foldline.jobs.inputs.residue_labels import join_residue_labels

        labels = LabelColumns(self._reader, index, self._builder.get_ingested_labels())
        sources = flatten_sources(self._options.labels)
        if sources:
            self.unmatched["labels"] = labels.join_tables(sources)
        for name, source in self._options.list_assignments("residue_labels"):
            keys = join_residue_labels(labels, name, flatten_sources(source))
            self.unmatched.setdefault("residue_labels", []).extend(keys)
        self._builder.set_labels(labels.columns)
        self.label_names = list(labels.columns)

    def _join_tracks(self, index: ProteinIndex, kind: InputKind, sources: list[Any]) -> None:
        from foldline.jobs.inputs.tracks import TrackJoin

        join = TrackJoin(self._reader, index, kind)
        self._builder.set_inputs(kind, join.iter_batches(sources))
        self.joined_counts[kind] = join.joined_count
        self.joined_by_sequence_counts[kind] = join.joined_by_sequence_count
        self.unmatched[kind] = join.unmatched

    def _join_go_terms(self, index: ProteinIndex) -> None:
        from foldline.jobs.inputs.go_terms import join_terms

        terms_by_row, unmatched = join_terms(self._reader, flatten_sources(self._options.go), index)
        unannotated_rows = [row for row in range(len(index)) if row not in terms_by_row]
        batches = _iter_input_batches(index, range(len(index)), "go", lambda row: terms_by_row.get(row, []))
        self._builder.set_inputs("go", batches, default_rows=unannotated_rows)
        self.joined_counts["go"] = len(terms_by_row)
        self.unmatched["go"] = unmatched
        self.unannotated_count = len(unannotated_rows)

    def _join_features(self, draft: Dataset, index: ProteinIndex, labels: list[str]) -> None:
        from foldline.jobs.inputs.user_features import join_user_features

        joined = join_user_features(self._reader, self._options.list_assignments("features_file"), index, labels)
        vectors_by_row = joined.vectors_by_row
        has_features = draft.get_pointers("features").segments != NO_SEGMENT
        rows = [row for row in vectors_by_row if has_features[row]]
        if rows:  # these proteins keep their features of other names
            stored_features = self._builder.read_inputs("features", np.array(rows)).features or ()
            for row, stored_vectors in zip(rows, stored_features, strict=True):
                vectors_by_row[row] = {**stored_vectors, **vectors_by_row[row]}
        batches = _iter_input_batches(index, sorted(vectors_by_row), "features", vectors_by_row.__getitem__)
        self._builder.set_inputs("features", batches)
        self.joined_counts["features_file"] = len(vectors_by_row)
        self.unmatched["features_file"] = joined.unmatched


def _iter_input_batches(
    index: ProteinIndex, rows: Sequence[int], field_name: str, get_value: Callable[[int], Any]
) -> Iterator[tuple[list[int], Proteins]]:
    for start in range(0, len(rows), _BATCH_ROWS):
        batch_rows = list(rows[start : start + _BATCH_ROWS])
        inputs = {field_name: list(map(get_value, batch_rows))}
        yield batch_rows, build_proteins([index.sequences[row] for row in batch_rows], **inputs)
