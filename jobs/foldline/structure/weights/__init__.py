"""The built-in models' files, and the per-process cache of loaded models."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock

from foldline.schemas.errors import NotFoundError
from foldline.structure.backbone import Backbone
from foldline.structure.model import StructureModel
from foldline.structure.serialization import BACKBONE_PREFIX, load_model, open_model_file, read_backbone

ENCODER_SIZES = {"default": "150M", "fast": "8M"}
"""The size of ESM-2 that each built-in model reads."""
MODEL_SUFFIX = ".npz"

_loading_lock = Lock()


def get_weights_path(name: str) -> Path:
    """Return the file of the built-in model ``name``, or raise ``NotFoundError``."""
    if name not in ENCODER_SIZES:
        raise NotFoundError.from_choices("built-in model", name, ENCODER_SIZES)
    return Path(__file__).with_name(name + MODEL_SUFFIX)


def start_loading_model(path: Path, fingerprint: str = "") -> Future[StructureModel]:
    """Load a model and build its indexes once per process, on a thread, so that this overlaps the encoder's start-up.

    Parameters
    ----------
    path : pathlib.Path
        The model file.
    fingerprint : str
        The file's digest, so that a file that was replaced is read again.

    Returns
    -------
    concurrent.futures.Future
        The model.
    """
    with _loading_lock:
        return _submit_loading(path, fingerprint)


def load_builtin_model(name: str) -> StructureModel:
    """Return the built-in model ``name``, ``default`` or ``fast``."""
    return start_loading_model(get_weights_path(name)).result()


@cache
def load_builtin_backbone(name: str) -> Backbone:
    """Return only the backbone of the built-in model ``name``, which suffices for secondary structure."""
    with open_model_file(get_weights_path(name)) as arrays:
        return read_backbone(arrays)


@cache
def get_secondary_structure_origin() -> str:
    """Return the origin of the ``ss`` inputs that the default model computes. It changes with its residue head."""
    with open_model_file(get_weights_path("default")) as arrays:
        return f"built-in model@{arrays[BACKBONE_PREFIX + 'residue_head.digest']}"


@lru_cache(maxsize=4)
def _submit_loading(path: Path, fingerprint: str) -> Future[StructureModel]:
    executor = ThreadPoolExecutor(1, "foldline-load-model")
    future = executor.submit(_load_and_index, path)
    executor.shutdown(wait=False)
    return future


def _load_and_index(path: Path) -> StructureModel:
    model = load_model(path)
    for index in (model.scope, model.cath):
        index.build_caches()
    return model
