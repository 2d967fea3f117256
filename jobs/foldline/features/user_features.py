"""The family that reads a user's own feature table, which is stored with a dataset as an input."""

import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from foldline.features.column_names import convert_to_identifiers
from foldline.schemas.arrays import Float32Array, Int64Array
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.families import Family
from foldline.schemas.proteins import Proteins
from foldline.schemas.user_features import USER_FAMILY_PREFIX, USER_FEATURE_NAME_PATTERN, FeatureVector

_INDEX_SEPARATOR = ":"


@cache
def create_user_family(name: str) -> Family:
    """Create the family ``user-NAME``. Its vocabulary is the table's columns, which a model therefore stores.

    Parameters
    ----------
    name
        The name under which the table was ingested.

    Returns
    -------
    Family
        A family that matches columns by name, in whatever order a later table has them.
    """
    if not re.fullmatch(USER_FEATURE_NAME_PATTERN, name):
        raise InputError(
            f"{name!r} is not the name of a feature table", hint=f"it must match {USER_FEATURE_NAME_PATTERN}"
        )
    return Family(
        name=USER_FAMILY_PREFIX + name,
        version=1,
        input="features",
        summary=f"The feature table {name}.",
        reference="",
        columns=lambda terms=(): convert_to_identifiers(_parse_terms(terms)),
        compute=partial(_select_columns, name),
        vocabulary=partial(_list_terms, name),
    )


def _get_vectors(name: str, proteins: Proteins) -> list[FeatureVector]:
    tables = proteins.features or [{}] * len(proteins)
    missing_count = sum(name not in vectors for vectors in tables)
    if missing_count:
        raise InputError(
            f"the feature table {name!r} has no row for {missing_count:,} of a batch of {len(proteins):,} proteins",
            hint=f"supply every protein's row with `features_file={name}=FILE`",
        )
    return [vectors[name] for vectors in tables]


def _list_terms(name: str, proteins: Proteins) -> set[str]:
    """List each column after its zero-padded index, so that the sorted terms keep the table's order."""
    terms: set[str] = set()
    for columns in {vector.columns for vector in _get_vectors(name, proteins)}:
        terms.update(f"{index:07}{_INDEX_SEPARATOR}{column}" for index, column in enumerate(columns))
    return terms


def _parse_terms(terms: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(term.partition(_INDEX_SEPARATOR)[2] for term in terms))


def _select_columns(name: str, proteins: Proteins, terms: Sequence[str] = ()) -> Float32Array:
    expected_columns = _parse_terms(terms)

    @cache
    def locate_columns(columns: tuple[str, ...]) -> Int64Array:
        indices = {column: index for index, column in enumerate(columns)}
        missing_columns = [column for column in expected_columns if column not in indices]
        if missing_columns:
            raise InputError(
                f"rows of the feature table {name!r} do not have the columns {format_names(missing_columns)}"
            )
        return np.array([indices[column] for column in expected_columns], np.int64)

    values = np.empty((len(proteins), len(expected_columns)), np.float32)
    for row, vector in zip(values, _get_vectors(name, proteins), strict=True):
        row[:] = vector.values[locate_columns(vector.columns)]
    return values
