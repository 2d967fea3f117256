"""Join users' own features to proteins."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.formats.column_names import ID_NAMES, find_columns
from foldline.formats.feature_files import FEATURE_SUFFIXES, FeatureBatch, read_arrays, read_feature_file
from foldline.formats.io.documents import iter_documents
from foldline.formats.missing_values import MISSING_VALUES, NUMBER_PATTERN
from foldline.formats.tables import TABLE_SUFFIXES, convert_to_table
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, describe_source, flatten_sources, is_file_source, logger
from foldline.jobs.inputs.table_join import KeyColumns, TableJoin
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.user_features import USER_FEATURE_NAME_PATTERN, FeatureVector


@dataclass
class JoinedFeatures:
    """The result of :func:`join_user_features`.

    Attributes
    ----------
    vectors_by_row : dict
        For each protein that a file names, its vectors by name.
    unmatched : list of str
        The keys that name no protein.
    """

    vectors_by_row: dict[int, dict[str, FeatureVector]] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)


def join_user_features(
    reader: InputReader, assignments: Iterable[tuple[str, Any]], index: ProteinIndex, labels: Collection[str] = ()
) -> JoinedFeatures:
    """Read files of features, and match their rows to proteins as a table of labels is matched.

    Parameters
    ----------
    reader : InputReader
        Gives the options, and receives the errors.
    assignments : iterable of tuple
        Each name with its source: a file, a DataFrame, or a mapping from id to vector.
    index : ProteinIndex
        The proteins.
    labels : collection of str, optional
        The dataset's labels. A column with such a name is not a feature, because it would leak the target.

    Returns
    -------
    JoinedFeatures
    """
    joined = JoinedFeatures()
    columns_by_name: dict[str, tuple[str, ...]] = {}
    for name, source in assignments:
        _check_name(name)
        join = TableJoin(reader, index)
        for batches in _iter_files(reader, flatten_sources(source)):
            keys = None
            for batch in batches:
                reader.report_errors(*batch.table.errors)
                if not batch.table.lines:
                    continue
                if keys is None:
                    keys = _choose_keys(join, batch)
                    feature_names = _select_features(batch, keys, labels)
                columns, values = _build_matrix(batch, feature_names)
                if columns_by_name.setdefault(name, columns) != columns:
                    raise InputError(f"its columns differ from the other files of {name!r}", source=batch.table.source)
                _add_vectors(
                    joined, join, name, batch, join.match_rows(batch.table, keys), columns_by_name[name], values
                )
        join.check_any_matched(flatten_sources(source))
        joined.unmatched += join.unmatched
    return joined


def _check_name(name: str) -> None:
    from foldline.features.registry import iter_families  # it imports numba

    if not re.fullmatch(USER_FEATURE_NAME_PATTERN, name):
        hint = "use lower-case letters, digits and '_', starting with a letter"
        raise InputError(f"{name!r} cannot be the name in `features_file`", hint=hint)
    if any(family.name == name for family in iter_families()):
        raise InputError(f"{name!r} in `features_file` is already a feature family", hint="choose another name")


def _iter_files(reader: InputReader, sources: list[Any]) -> Iterator[Iterable[FeatureBatch]]:
    for source in sources:
        if isinstance(source, Mapping):
            yield read_arrays(describe_source(source), source)
        elif not is_file_source(source):
            yield (FeatureBatch(table, {}) for table in convert_to_table(source, "value"))
        else:
            for document in iter_documents(source):
                if document.is_member and document.suffix not in (*FEATURE_SUFFIXES, *TABLE_SUFFIXES):
                    reader.ignored_files.append(document.source)
                else:
                    yield read_feature_file(document)


def _choose_keys(join: TableJoin, batch: FeatureBatch) -> KeyColumns:
    names = batch.table.list_data_columns()
    if not batch.table.columns:
        raise InputError("it has no column of ids", source=batch.table.source)
    if batch.arrays and len(names) == 1 and not find_columns(names, [re.compile("seq(uence)?")]):
        return KeyColumns(names[0], None)
    return join.choose_keys(batch.table)


def _select_features(batch: FeatureBatch, keys: KeyColumns, labels: Collection[str]) -> list[str]:
    """Return the numeric columns, except ids and labels."""
    text_columns = batch.table.get_other_columns(*keys)
    names = [*text_columns, *batch.arrays]
    excluded = set(labels).union(find_columns(names, ID_NAMES))
    for name, cells in text_columns.items():
        if 2 * sum(not _is_numeric(cell) for cell in cells) > len(cells):
            excluded.add(name)
    skipped = [name for name in names if name in excluded]
    if len(skipped) == len(names):
        raise InputError("it has no numeric column to use as a feature", source=batch.table.source)
    if skipped:
        logger.info("%s: text and label columns are not features: %s", batch.table.source, format_names(skipped))
    return [name for name in names if name not in excluded]


def _is_numeric(cell: str) -> bool:
    return cell in MISSING_VALUES or NUMBER_PATTERN.fullmatch(cell.partition(";")[0]) is not None


def _build_matrix(batch: FeatureBatch, feature_names: list[str]) -> tuple[tuple[str, ...], NDArray[np.float32]]:
    """Return the column names, in which a matrix's are numbered from 1, and the values. Invalid cells are NaN."""
    columns = []
    arrays = []
    for name in feature_names:
        array = batch.arrays[name] if name in batch.arrays else _parse_numbers(batch.table.columns[name])
        if array.ndim == 1:
            columns.append(name)
        else:
            columns.extend(f"{name}_{number}".lstrip("_") for number in range(1, array.shape[1] + 1))
        arrays.append(array)
    with np.errstate(over="ignore"):
        return tuple(columns), np.column_stack(arrays).astype(np.float32)


def _parse_numbers(cells: list[str]) -> NDArray[np.float64]:
    try:
        return np.array([cell.split(";") for cell in cells] if ";" in cells[0] else cells, np.float64)
    except ValueError:
        return np.array([float(cell) if NUMBER_PATTERN.fullmatch(cell) else np.nan for cell in cells])


def _add_vectors(
    joined: JoinedFeatures,
    join: TableJoin,
    name: str,
    batch: FeatureBatch,
    matches: list[list[int]],
    columns: tuple[str, ...],
    values: NDArray[np.float32],
) -> None:
    if batch.is_pooled:
        join.reader.notices["Per-residue features, averaged to one vector per protein"] += sum(map(bool, matches))
    for rows, vector, line in zip(matches, values, batch.table.lines, strict=True):
        for row in rows:
            is_finite = np.isfinite(vector)
            previous = joined.vectors_by_row.get(row, {}).get(name)
            if not is_finite.all():
                cause = f"the feature {columns[int(is_finite.argmin())]!r} is missing or is not a finite number"
            elif previous is not None and not np.array_equal(previous.values, vector):
                cause = "an earlier row gives this protein other features"
            else:
                joined.vectors_by_row.setdefault(row, {})[name] = FeatureVector(columns, vector.copy())
                continue
            error = InputError(cause, source=batch.table.source, line=line, record=join.index.ids[row])
            join.reader.report_errors(error)
