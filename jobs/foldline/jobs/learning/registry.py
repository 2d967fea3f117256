"""Store, list, import and export trained models."""

import logging
import os
from typing import TYPE_CHECKING

from foldline.formats.io.output import open_output
from foldline.jobs.learning.models import Model, read_model
from foldline.schemas.errors import InputError
from foldline.storage.models import MODEL_SUFFIX, ModelRegistry, pack_model
from foldline.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

LISTED_COLUMNS = (
    *("name", "version", "current", "target", "dataset", "recipe", "n", "accuracy", "created", "user"),
    *("task", "metric", "score"),
)

logger = logging.getLogger("foldline")


def store_model(store: Store, model: Model, name: str, promote: bool) -> Model:
    """Store ``model`` as the next version of ``name``, and with ``promote`` make it current. Returns the version."""
    version = ModelRegistry(store).add_version(name, model.info, model.arrays, promote=promote)
    if not promote:
        logger.info("Stored %s@%d; `foldline models promote %s@%d` makes it current", name, version, name, version)
    return Model({**model.info, "name": name, "version": version}, model.arrays)


def list_models(store: Store, name: str | None = None) -> "pd.DataFrame":
    """Return a row for every version of every model, or of the model ``name``."""
    import pandas as pd

    registry = ModelRegistry(store)
    records = [entry.info for entry in registry.list_versions(name)]
    current_versions = {name: registry.get_current_version(name) for name in {record["name"] for record in records}}
    rows = [{**record, "current": current_versions[record["name"]] == record["version"]} for record in records]
    return pd.DataFrame(rows, columns=list(LISTED_COLUMNS))


def export_model(store: Store, reference: str, path: str | os.PathLike[str] | None = None) -> str:
    """Write the model ``reference`` to ``path``, by default ``NAME.foldline``, and return that path."""
    info, arrays = ModelRegistry(store).read_model(reference)
    path = os.fspath(path or info["name"] + MODEL_SUFFIX)
    with open_output(path) as stream:
        stream.write(pack_model(info, arrays))
    return path


def import_model(store: Store, path: str | os.PathLike[str], name: str | None, promote: bool | None) -> Model:
    """Validate and store the model file at ``path``. The parameters are those of ``Workspace.import_model``."""
    from foldline.jobs.learning.prediction import create_predictor

    model = read_model(path)
    create_predictor(model)
    name = name or model.info.get("name")
    if not isinstance(name, str):
        raise InputError("the model has no name", source=os.fspath(path), hint="set `name`")
    if promote is None:
        promote = ModelRegistry(store).get_current_version(name) is None
    return store_model(store, model, name, promote)
