"""Read a dataset's own division into training, validation and test proteins."""

from dataclasses import dataclass

import numpy as np

from foldline.schemas.arrays import Int64Array
from foldline.storage.datasets import Dataset

TRAIN_SPELLINGS = ("train", "training", "tr")
VALIDATION_SPELLINGS = ("validation", "valid", "val", "dev", "development", "eval")
TEST_SPELLINGS = ("test", "testing", "te", "holdout")


@dataclass(frozen=True, eq=False)
class OfficialSplit:
    """The rows of each part of a split label. ``values`` are its distinct values, for error messages."""

    train: Int64Array
    validation: Int64Array
    test: Int64Array
    values: list[str]


def read_official_split(dataset: Dataset, column: str) -> OfficialSplit:
    """Read a split label, ignoring case and surrounding spaces.

    Parameters
    ----------
    dataset : Dataset
    column : str
        The label's name.

    Returns
    -------
    OfficialSplit
        A protein with any other value, or none, is in no part.
    """
    parts = np.array([(value or "").strip().lower() for value in dataset.get_label(column).to_pylist()], object)
    return OfficialSplit(
        train=np.flatnonzero(np.isin(parts, TRAIN_SPELLINGS)),
        validation=np.flatnonzero(np.isin(parts, VALIDATION_SPELLINGS)),
        test=np.flatnonzero(np.isin(parts, TEST_SPELLINGS)),
        values=sorted(set(parts) - {""}),
    )
