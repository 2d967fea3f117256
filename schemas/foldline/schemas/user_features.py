"""Feature vectors that a user supplies for each protein, and their stored form."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from foldline.schemas.arrays import Float32Array

USER_FAMILY_PREFIX = "user-"
USER_FEATURE_NAME_PATTERN = r"[a-z][a-z0-9_]*"

_VALUE_TYPE = np.dtype("<f4")
_HEADER_END = b"\n"

_Layout = tuple[tuple[str, tuple[str, ...]], ...]


class FeatureVector(NamedTuple):
    """One protein's row of a user's feature table.

    Parameters
    ----------
    columns
        The table's column names.
    values
        One finite value per column.
    """

    columns: tuple[str, ...]
    values: Float32Array


def encode_feature_vectors(vectors: Mapping[str, FeatureVector]) -> bytes:
    """Serialize one protein's vectors as a line of JSON with their names and columns, followed by float32 values.

    Parameters
    ----------
    vectors
        The vectors by name.

    Returns
    -------
    bytes
        The same bytes for equal vectors, in whatever order they are given.
    """
    names = sorted(vectors)
    header = _format_header(tuple((name, tuple(vectors[name].columns)) for name in names))
    return b"".join([header, _HEADER_END, *(np.asarray(vectors[name].values, _VALUE_TYPE).tobytes() for name in names)])


def decode_feature_vectors(data: bytes) -> dict[str, FeatureVector]:
    """Deserialize one protein's vectors.

    Parameters
    ----------
    data
        The result of ``encode_feature_vectors``.

    Returns
    -------
    dict
        The vectors by name, read-only.
    """
    header, _, body = data.partition(_HEADER_END)
    values = np.frombuffer(body, _VALUE_TYPE)
    vectors = {}
    for name, columns in _parse_header(header):
        vectors[name] = FeatureVector(columns, values[: len(columns)])
        values = values[len(columns) :]
    return vectors


@lru_cache(maxsize=16)
def _format_header(layout: _Layout) -> bytes:
    return json.dumps(dict(layout), separators=(",", ":")).encode("ascii")


@lru_cache(maxsize=16)
def _parse_header(header: bytes) -> _Layout:
    return tuple((name, tuple(columns)) for name, columns in json.loads(header).items())
