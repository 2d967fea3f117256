"""Proteins from users' files, without a store: what ``predict`` works on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, Source, describe_sources, flatten_sources, logger
from foldline.jobs.inputs.sequences import build_proteins, create_reader, read_sequences
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.options.inputs import InputOptions
from foldline.schemas.proteins import Proteins, split_into_batches


@dataclass(frozen=True, eq=False)
class Records:
    """Proteins in the order of their files. An id may occur more than once.

    Attributes
    ----------
    ids : list of str
    descriptions : list of str
    proteins : Proteins
    """

    ids: list[str]
    descriptions: list[str]
    proteins: Proteins

    def __len__(self) -> int:
        return len(self.ids)


def iter_record_batches(
    runner: Runner,
    sources: Source,
    options: InputOptions | None = None,
    *,
    max_batch_residues: int = 250_000,
    max_batch_records: int = 8192,
) -> Iterator[Records]:
    """Read proteins as a stream of bounded batches.

    Memory does not grow with the input, and the complete records of a pipe are yielded as soon as its writer
    pauses. With ``pssm``, ``ss``, ``go`` or ``features_file``, all proteins are loaded first, to be joined.

    Parameters
    ----------
    runner : Runner
        Runs the parsers of the joined inputs.
    sources : Source
        Paths, URLs, ``-``, ``InMemoryFile`` objects (pasted text or an upload), mappings or DataFrames.
    options : InputOptions, optional
        How to read them, and what to join.
    max_batch_residues : int, default 250_000
        The limit on a batch's residues. A longer protein is a batch of its own.
    max_batch_records : int, default 8192
        The limit on a batch's records.

    Yields
    ------
    Records
        Never empty; an empty file yields nothing.
    """
    options = options or InputOptions()
    reader = create_reader(runner, options)
    parts = _iter_parts(reader, flatten_sources(sources))
    if options.pssm or options.ss or options.go or options.features_file:
        parts = iter([_join_inputs(reader, _concatenate_records(list(parts)), options)])
    for records in parts:
        batches = split_into_batches(records.proteins.lengths, max_batch_residues, max_batch_records)
        for batch in batches:
            proteins = records.proteins.take(np.arange(batch.start, batch.stop)) if batches[1:] else records.proteins
            yield Records(records.ids[batch], records.descriptions[batch], proteins)
    reader.log_notices()


def load_records(runner: Runner, sources: Source, **options: Any) -> Records:
    """Read proteins into memory, and join their inputs.

    Parameters
    ----------
    runner : Runner
        Runs the parsers of the joined inputs.
    sources : Source
        As for :func:`iter_record_batches`.
    **options
        The fields of :class:`InputOptions`.

    Returns
    -------
    Records
        Empty for an empty file.

    Examples
    --------
    >>> records = load_records(Runner(), InMemoryFile("the form", "mkv laag"))
    >>> records.ids, records.proteins.sequences()
    (['sequence'], ['MKVLAAG'])
    """
    unlimited = np.iinfo(np.int32).max
    batches = iter_record_batches(
        runner, sources, InputOptions(**options), max_batch_residues=unlimited, max_batch_records=unlimited
    )
    return _concatenate_records(list(batches))


def _iter_parts(reader: InputReader, sources: list[Any]) -> Iterator[Records]:
    is_pasted_text = len(sources) == 1 and isinstance(sources[0], InMemoryFile)
    for part in read_sequences(reader, sources):
        ids = ["sequence"] if is_pasted_text and part.ids == ["sequence_1"] else part.ids
        yield Records(ids, part.descriptions, build_proteins(part.sequences))


def _concatenate_records(parts: list[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    ids: list[str] = []
    descriptions: list[str] = []
    for part in parts:
        ids += part.ids
        descriptions += part.descriptions
    return Records(ids, descriptions, Proteins.concat([part.proteins for part in parts] or [build_proteins([])]))


def _join_inputs(reader: InputReader, records: Records, options: InputOptions) -> Records:
    """Join the inputs. A protein that lacks a profile, a structure or features is invalid."""
    from foldline.jobs.inputs.go_terms import join_terms
    from foldline.jobs.inputs.user_features import join_user_features

    if not records.ids:
        return records
    index = ProteinIndex(records.ids, records.descriptions, lambda: list(map(str.encode, records.proteins.sequences())))
    is_complete = np.ones(len(records), bool)
    track_sources: dict[InputKind, list[Any]] = {
        "pssm": flatten_sources(options.pssm),
        "ss": flatten_sources(options.ss),
    }
    tracks = [_join_tracks(reader, index, kind, sources) for kind, sources in track_sources.items() if sources]
    for _, positions in tracks:
        is_complete &= positions >= 0
    vectors_by_row = join_user_features(reader, options.list_assignments("features_file"), index).vectors_by_row
    for name, source in dict(options.list_assignments("features_file")).items():
        has_features = np.array([name in vectors_by_row.get(row, ()) for row in range(len(records))])
        _report_missing(reader, index, has_features, f"the features {name!r}", flatten_sources(source))
        is_complete &= has_features
    rows = np.flatnonzero(is_complete).tolist()
    if not rows:
        raise InputError("no protein has all of its inputs")

    inputs: dict[str, Any] = {}
    for proteins, positions in tracks:
        inputs |= proteins.take(positions[rows]).get_residue_arrays()
    if options.features_file:
        inputs["features"] = [vectors_by_row[row] for row in rows]
    go_sources = flatten_sources(options.go)
    if go_sources:
        terms_by_row = join_terms(reader, go_sources, index).terms_by_row
        inputs["go"] = [terms_by_row.get(row, []) for row in rows]
        if len(terms_by_row) < len(records):
            reader.notices["Proteins that the GO files do not name"] += len(records) - len(terms_by_row)
    proteins = replace(records.proteins.take(rows), **inputs)
    return Records([records.ids[row] for row in rows], [records.descriptions[row] for row in rows], proteins)


def _join_tracks(
    reader: InputReader, index: ProteinIndex, kind: InputKind, sources: list[Any]
) -> tuple[Proteins, NDArray[np.int64]]:
    """Return the inputs that were read, and each protein's position among them, or -1."""
    from foldline.jobs.inputs.tracks import TrackJoin

    join = TrackJoin(reader, index, kind)
    positions = np.full(len(index), -1)
    batches = []
    count = 0
    for rows, proteins in join.iter_batches(sources):
        positions[rows] = np.arange(count, count + len(rows))
        count += len(rows)
        batches.append(proteins)
    if join.unmatched:
        logger.info("Left out %s of `%s`, which match no protein", format_names(join.unmatched, 3), kind)
    hint = "make profiles with `foldline profile DATASET --db DATABASE`" if kind == "pssm" else ""
    _report_missing(reader, index, positions >= 0, f"the input `{kind}`", sources, hint)
    return Proteins.concat(batches or [build_proteins([])]), positions


def _report_missing(
    reader: InputReader,
    index: ProteinIndex,
    has_input: NDArray[np.bool_],
    name: str,
    sources: list[Any],
    hint: str = "",
) -> None:
    missing_ids = [index.ids[row] for row in np.flatnonzero(~has_input).tolist()]
    if missing_ids:
        listed_ids = format_names(missing_ids, len(missing_ids) if reader.skip_invalid else 8)
        cause = f"{len(missing_ids):,} of the {len(index):,} proteins lack {name} ({listed_ids})"
        reader.report_errors(InputError(cause, source=describe_sources(sources), hint=hint))
