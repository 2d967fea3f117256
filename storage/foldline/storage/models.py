"""Models: numbered versions of a name, one of which is current, each stored as one file of plain arrays."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.errors import InputError, NotFoundError, StoreError, format_names
from foldline.storage.commit_log import Catalog, Change, Entry, make_audit_fields
from foldline.storage.datasets import validate_name
from foldline.storage.store import Store

MODELS_SECTION = "models"
CURRENT_SECTION = "model-current"
PROMOTIONS_SECTION = "promotions"
MODEL_COUNTERS_SECTION = "model-counters"
"""The last version of each name that had a removal, so that NAME@VERSION never has two meanings."""
MODEL_FORMAT = 1
MODEL_SUFFIX = ".foldline"
MAX_MODEL_BYTES = 8 << 30
BUILTIN_MODEL_NAMES = ("default", "fast")
ANY_VERSION: Any = object()

Arrays = Mapping[str, NDArray[Any]]

_METADATA_MEMBER = "model.json"
_ARRAY_SUFFIX = ".npy"


def pack_model(info: Mapping[str, Any], arrays: Arrays) -> bytes:
    """Serialize a model as a zip archive of ``model.json`` and ``.npy`` files, which ``numpy.load`` reads too.

    Parameters
    ----------
    info : mapping
        Its metadata, serializable as JSON.
    arrays : mapping of str to numpy.ndarray
        Its parameters.

    Returns
    -------
    bytes
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        metadata = json.dumps({**info, "format": MODEL_FORMAT}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_METADATA_MEMBER), metadata)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name + _ARRAY_SUFFIX), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def unpack_model(data: bytes, source: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Deserialize a model, without executing anything in it.

    Parameters
    ----------
    data : bytes
        The result of :func:`pack_model`.
    source : str
        The file's name, for error messages.

    Returns
    -------
    info : dict
    arrays : dict of str to numpy.ndarray
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                raise ValueError(f"it unpacks to over {MAX_MODEL_BYTES >> 30} GB")
            info = dict(json.loads(archive.read(_METADATA_MEMBER), parse_constant=str))
            model_format = info.pop("format")
            if model_format <= MODEL_FORMAT:
                return info, _read_arrays(archive)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise InputError(f"this is not a foldline model, or it is damaged ({error})", source=source) from None
    cause = f"this model has format {model_format}, and this foldline reads up to {MODEL_FORMAT}"
    raise InputError(cause, source=source, hint="upgrade foldline")


def validate_model_name(name: str) -> str:
    """Return ``name``, or raise an ``InputError`` if a trained model cannot have it."""
    if name in BUILTIN_MODEL_NAMES:
        raise InputError(f"{name!r} names a built-in model", hint="choose another name")
    return validate_name("model", name)


class ModelRegistry:
    """The trained models of a store.

    Parameters
    ----------
    store : Store
        The store.
    """

    def __init__(self, store: Store) -> None:
        self.object_store = store.object_store
        self.commit_log = store.commit_log

    def list_versions(self, name: str | None = None) -> list[Entry]:
        """Return every version, oldest first, of the model ``name`` or of all models."""
        return _list_versions(self.commit_log.read_catalog(), name)

    def get_current_version(self, name: str) -> int | None:
        """Return the version that the bare ``name`` refers to, or None."""
        return _get_promotion_state(self.commit_log.read_catalog(), name)[0]

    def get_entry(self, reference: str) -> Entry:
        """Return the entry of ``reference``: ``NAME@VERSION``, or ``NAME`` for the current version."""
        return _get_entry(self.commit_log.read_catalog(), reference)

    def read_model(self, reference: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return the metadata, with ``name`` and ``version``, and the arrays of the model ``reference``."""
        entry = self.get_entry(reference)
        info, arrays = unpack_model(self.object_store.read_verified(entry.files["model"]), reference)
        return {**info, "name": entry.info["name"], "version": entry.info["version"]}, arrays

    def add_version(self, name: str, info: Mapping[str, Any], arrays: Arrays, *, promote: bool) -> int:
        """Commit a model as the next version of a name.

        Parameters
        ----------
        name : str
            The model's name.
        info, arrays : mapping
            As for :func:`pack_model`.
        promote : bool
            Make the new version current.

        Returns
        -------
        int
            The version.
        """
        directory = f"{MODELS_SECTION}/{validate_model_name(name)}"
        file = self.object_store.stage_bytes(pack_model(info, arrays), directory, MODEL_SUFFIX)
        metadata = {key: info[key] for key in ("target", "dataset", "recipe", "n")}
        metadata["accuracy"] = info["metrics"].get("accuracy")
        for key in ("task", "metric", "score"):
            metadata[key] = info.get(key, info["metrics"].get(key))
        metadata.update(make_audit_fields())

        def build_changes(catalog: Catalog) -> list[Change]:
            version = _get_last_version(catalog, name) + 1
            entry = Entry({"name": name, "version": version, **metadata}, {"model": file})
            changes = [Change(MODELS_SECTION, f"{name}@{version}", entry)]
            if promote:
                changes.extend(_plan_version_switch(catalog, name, version, "promote", {}))
            return changes

        return _get_last_version(self.commit_log.commit(build_changes), name)

    def plan_promotion(
        self, catalog: Catalog, reference: str, expected_version: int | None = ANY_VERSION, **metadata: Any
    ) -> list[Change]:
        """Return the changes to ``catalog`` that :meth:`promote_version` would commit, for a larger transaction."""
        name = reference.partition("@")[0]
        entry = _get_entry(catalog, reference) if "@" in reference else _list_versions(catalog, name)[-1]
        current_version, _ = _get_promotion_state(catalog, name)
        if expected_version is not ANY_VERSION and current_version != expected_version:
            raise StoreError(
                f"the current version of {name} changed to {current_version} meanwhile; nothing was promoted"
            )
        return _plan_version_switch(catalog, name, entry.info["version"], "promote", metadata)

    def promote_version(self, reference: str, expected_version: int | None = ANY_VERSION, **metadata: Any) -> int:
        """Make a version current.

        Parameters
        ----------
        reference : str
            ``NAME@VERSION``, or ``NAME`` for the newest version.
        expected_version : int or None, optional
            Raise a ``StoreError`` unless this is the current version.
        **metadata
            Further fields of the promotion's record.

        Returns
        -------
        int
            The version that is now current.
        """
        catalog = self.commit_log.commit(
            lambda catalog: self.plan_promotion(catalog, reference, expected_version, **metadata)
        )
        return int(catalog[CURRENT_SECTION][reference.partition("@")[0]].info["version"])

    def rollback_promotion(self, name: str, **metadata: Any) -> int:
        """Undo the last promotion of the model ``name``, record ``metadata``, and return the now current version."""
        if "@" in name:
            raise InputError("a rollback takes no version", hint=f"`foldline models promote {name}` chooses one")

        def build_changes(catalog: Catalog) -> list[Change]:
            _list_versions(catalog, name)
            _, previous_versions = _get_promotion_state(catalog, name)
            if not previous_versions:
                raise InputError(f"the model {name} has no earlier promotion to go back to")
            return _plan_version_switch(catalog, name, previous_versions[-1], "rollback", metadata)

        return int(self.commit_log.commit(build_changes)[CURRENT_SECTION][name].info["version"])

    def remove_versions(self, reference: str) -> list[str]:
        """Remove a model, or one of its versions.

        Parameters
        ----------
        reference : str
            ``NAME`` for all versions, or ``NAME@VERSION``. The current version can be removed only with the last.

        Returns
        -------
        list of str
            The references of the removed versions.
        """
        name = reference.partition("@")[0]
        removed_references: list[str] = []

        def build_changes(catalog: Catalog) -> list[Change]:
            entries = _list_versions(catalog, name)
            removed_entries = [_get_entry(catalog, reference)] if "@" in reference else entries
            removed_versions = [entry.info["version"] for entry in removed_entries]
            removed_references[:] = [f"{name}@{version}" for version in removed_versions]
            changes = [Change(MODELS_SECTION, key, None) for key in removed_references]
            changes.append(Change(MODEL_COUNTERS_SECTION, name, Entry({"version": _get_last_version(catalog, name)})))
            current_version, previous_versions = _get_promotion_state(catalog, name)
            if len(removed_entries) == len(entries):
                changes.append(Change(CURRENT_SECTION, name, None))
            elif current_version in removed_versions:
                hint = f"promote another version first, or remove all versions as {name!r}"
                raise InputError(f"{reference} is the current version", hint=hint)
            elif current_version is not None:
                previous_versions = [version for version in previous_versions if version not in removed_versions]
                while previous_versions and previous_versions[-1] == current_version:
                    previous_versions.pop()
                state = Entry({"version": current_version, "previous": previous_versions})
                changes.append(Change(CURRENT_SECTION, name, state))
            return changes

        self.commit_log.commit(build_changes)
        return removed_references


def is_removed_model(catalog: Catalog, reference: str) -> bool:
    """Return whether ``reference`` is the ``NAME@VERSION`` of a model that was removed from ``catalog``."""
    return reference.partition("@")[0] in catalog[MODEL_COUNTERS_SECTION] and reference not in catalog[MODELS_SECTION]


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name in archive.namelist():
        if name.endswith(_ARRAY_SUFFIX):
            stream = io.BytesIO(archive.read(name))
            arrays[name.removesuffix(_ARRAY_SUFFIX)] = np.lib.format.read_array(stream, allow_pickle=False)
    return arrays


def _list_versions(catalog: Catalog, name: str | None) -> list[Entry]:
    entries = list(catalog[MODELS_SECTION].values())
    matches = [entry for entry in entries if name in (None, entry.info["name"])]
    if name is not None and not matches:
        raise NotFoundError.from_choices("model", name, {entry.info["name"] for entry in entries})
    return matches


def _get_entry(catalog: Catalog, reference: str) -> Entry:
    name, separator, version = reference.partition("@")
    entries = {str(entry.info["version"]): entry for entry in _list_versions(catalog, name)}
    if not separator:
        current_version, _ = _get_promotion_state(catalog, name)
        if current_version is None:
            newest = f"{name}@{next(reversed(entries))}"
            raise NotFoundError(f"no version of {name} is current; name one, or run `foldline models promote {newest}`")
        version = str(current_version)
    if version not in entries:
        raise NotFoundError(f"the model {name} has no version {version!r}; it has {format_names(reversed(entries))}")
    return entries[version]


def _get_last_version(catalog: Catalog, name: str) -> int:
    versions = [entry.info["version"] for entry in catalog[MODELS_SECTION].values() if entry.info["name"] == name]
    counter = catalog[MODEL_COUNTERS_SECTION].get(name)
    return int(max([counter.info["version"] if counter else 0, *versions]))


def _get_promotion_state(catalog: Catalog, name: str) -> tuple[int | None, list[int]]:
    """Return the current version, and the stack of versions that rollbacks restore."""
    entry = catalog[CURRENT_SECTION].get(name)
    return (entry.info["version"], entry.info["previous"]) if entry else (None, [])


def _plan_version_switch(
    catalog: Catalog, name: str, version: int, action: str, metadata: Mapping[str, Any]
) -> list[Change]:
    current_version, previous_versions = _get_promotion_state(catalog, name)
    if version == current_version:
        return []
    if action == "rollback":
        previous_versions = previous_versions[:-1]
    elif current_version is not None:
        previous_versions = [*previous_versions, current_version]
    number = 1 + sum(entry.info["name"] == name for entry in catalog[PROMOTIONS_SECTION].values())
    record = {**metadata, "name": name, "version": version, "replaced": current_version, "action": action}
    return [
        Change(CURRENT_SECTION, name, Entry({"version": version, "previous": previous_versions})),
        Change(PROMOTIONS_SECTION, f"{name}#{number}", Entry({**record, **make_audit_fields()})),
    ]
