"""The table of a store's runs."""

import pandas as pd

from foldline.storage.runs import RunRepository
from foldline.storage.store import Store

RUN_COLUMNS = [
    *("id", "kind", "created", "dataset", "target", "recipe", "features", "cv", "n", "accuracy", "optimistic"),
    *("task", "metric", "score"),
]


def list_runs(store: Store, dataset: str | None, target: str | None) -> pd.DataFrame:
    """Return a row for each run, oldest first, optionally only those on a ``dataset`` or a ``target``."""
    rows = []
    for info in RunRepository(store).list_runs():
        if dataset in (None, info["dataset"], info["dataset"].partition("@")[0]) and target in (None, info["target"]):
            row = {**info, "features": ",".join(info.get("features") or ())}
            if "task" not in info and "accuracy" in info:  # written by release 0.1.0
                row |= {"metric": "accuracy", "score": info["accuracy"]}
            rows.append(row)
    return pd.DataFrame(rows, columns=RUN_COLUMNS)
