"""Open a predictor by the name or path that a user gives."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foldline.jobs.runner import Runner
    from foldline.schemas.predictors import Predictor
    from foldline.storage.store import Store

BUILTIN_MODELS = ("default", "fast")
BUILTIN_MODEL_SUFFIX = ".npz"


def open_predictor(store: Store, name: str | os.PathLike[str]) -> Predictor:
    """Open a built-in model, a stored model or a model file.

    Parameters
    ----------
    store : Store
        The store of trained models. A built-in model or a file does not access it.
    name : str or path
        ``default``, ``fast``, ``NAME``, ``NAME@VERSION``, or a file from ``models export`` or ``train-builtin``.

    Returns
    -------
    Predictor
    """
    if name in BUILTIN_MODELS:
        from foldline.structure.predictor import BuiltinPredictor

        return BuiltinPredictor.from_name(str(name))
    if os.fspath(name).endswith(BUILTIN_MODEL_SUFFIX) and os.path.isfile(os.path.expanduser(name)):
        from foldline.structure.predictor import BuiltinPredictor

        return BuiltinPredictor.from_path(name)
    from foldline.jobs.learning.models import open_model
    from foldline.jobs.learning.prediction import create_predictor

    return create_predictor(open_model(store, name))


def select_device(predictor: Predictor, runner: Runner) -> Predictor:
    """Return ``predictor`` on the runner's device. Only a model with an encoder makes the runner look for a GPU.

    Parameters
    ----------
    predictor : Predictor
        The model.
    runner : Runner
        Where its batches will run.
    """
    if not predictor.uses_encoder:
        return predictor
    return predictor.to_device(runner.device, runner.core_count // max(runner.gpu_worker_count, 1))
