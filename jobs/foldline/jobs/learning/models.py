"""A trained model: the JSON record of its training, and named arrays."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from foldline.features.registry import get_family
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.families import Extractor
from foldline.storage.models import MODEL_SUFFIX, Arrays, ModelRegistry, unpack_model
from foldline.storage.store import Store

_REQUIRED_KEYS = {
    "target": str,
    "dataset": str,
    "recipe": str,
    "n": int,
    "recipe_spec": dict,
    "metrics": dict,
    "classes": dict,
    "origins": dict,
    "parameters": dict,
    "targets": list,
    "extractors": list,
    "features": list,
    "inputs": list,
}
"""The keys that every model file's record has, with their types."""
_UNHASHED_KEYS = ("name", "version", "metrics", "created", "user")
"""The keys of the record that do not affect predictions."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. ``model[key]`` reads its record.

    Attributes
    ----------
    info : mapping
        The record, as JSON values: the dataset, task, recipe, extractors, classes, parameters and ``metrics``.
    arrays : mapping of ndarray
        The fitted state.
    """

    info: Mapping[str, Any]
    arrays: Arrays

    def __getitem__(self, key: str) -> Any:
        return self.info[key]

    def __repr__(self) -> str:
        return f"Model({self.reference!r}, target={self.target!r}, dataset={self['dataset']!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.info, self.arrays)

    @property
    def reference(self) -> str:
        """The name and version, as ``NAME@VERSION``."""
        return f"{self.info.get('name', 'unsaved')}@{self.info.get('version', 0)}"

    @property
    def target(self) -> str:
        """The label that the model predicts."""
        return str(self.info["target"])

    @property
    def task_name(self) -> str:
        """The name of the model's task. Files of release 0.1 do not record it."""
        fallback = "residue-classification" if "residues" in self.info["recipe_spec"] else "classification"
        return str(self.info.get("task", fallback))

    @cached_property
    def fingerprint(self) -> str:
        """A hexadecimal digest of everything that determines the predictions."""
        record = {key: value for key, value in self.info.items() if key not in _UNHASHED_KEYS}
        digest = xxhash.xxh3_128(json.dumps(record, sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(self.arrays[name]).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    @cached_property
    def extractors(self) -> list[Extractor]:
        """The features exactly as they were in training. Raises an error if this foldline cannot compute them."""
        return [self._deserialize_extractor(record) for record in self.info["extractors"]]

    def _deserialize_extractor(self, record: Mapping[str, Any]) -> Extractor:
        family = get_family(record["family"])
        if family.version != record["version"]:
            raise InputError(
                f"the model {self.reference} was trained on version {record['version']} of the features "
                f"{family.name}, and this foldline computes version {family.version}",
                hint="train it again",
            )
        settings = record["settings"]
        if family.load is None:
            for name, parameter in family.parameters.items():
                parameter.parse(f"{family.name}:{name}", settings.get(name, parameter.default))
        return Extractor(family, record["spec"], settings)


def serialize_extractor(extractor: Extractor) -> dict[str, Any]:
    """Return an extractor's entry in a model's record."""
    family = extractor.family
    return {"family": family.name, "version": family.version, "spec": extractor.spec, "settings": extractor.settings}


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file, and validate its record. ``prediction.create_predictor`` validates its arrays.

    Parameters
    ----------
    path : str or path
        A file from ``models export``.

    Returns
    -------
    Model
    """
    source = os.fspath(path)
    info, arrays = unpack_model(Path(path).read_bytes(), source)
    for key, value_type in _REQUIRED_KEYS.items():
        if not isinstance(info.get(key), value_type):
            raise InputError(f"the model is damaged: it does not state its {key}", source=source)
    for key in ("accuracy", "score"):
        if not isinstance(info["metrics"].get(key), int | float | None):
            raise InputError(f"the model is damaged: its {key} is not a number", source=source)
    return Model(info, arrays)


def open_model(store: Store, name: str | os.PathLike[str]) -> Model:
    """Open a stored model or a model file.

    Parameters
    ----------
    store : Store
        Not accessed if ``name`` is clearly a path.
    name : str or path
        ``NAME`` for its current version, ``NAME@VERSION``, or a file.

    Returns
    -------
    Model
    """
    text = os.fspath(name)
    if not isinstance(name, str) or os.path.dirname(text) or (text.endswith(MODEL_SUFFIX) and os.path.exists(text)):
        return read_model(text)
    try:
        return Model(*ModelRegistry(store).read_model(text))
    except NotFoundError:
        if os.path.isfile(text):
            return read_model(text)
        raise
