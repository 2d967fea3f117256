"""The interface through which every model, built-in or trained, is applied to proteins."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import pyarrow as pa

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from foldline.schemas.alphabets import InputKind
    from foldline.schemas.families import Extractor
    from foldline.schemas.proteins import Proteins
    from foldline.schemas.provenance import Origin

COLUMN_ROLE_KEY = b"foldline.role"
"""The key, in an output field's metadata, of one of the roles below. A field without a role is always written."""
DETAIL_ROLE = b"detail"
"""A column that tables omit, and that other output formats and reports read, such as ``ss3_probabilities``."""
PROBABILITY_ROLE = b"probability"
"""A class's probability, which tables include on request."""
TRACK_KEY = b"foldline.track"
"""The metadata key of what a per-residue output field holds: ``classes``, ``confidence`` or ``values``."""


def has_domain_column(schema: pa.Schema) -> bool:
    """Return whether a predictor outputs structured ``domains``, as opposed to a trained target of that name.

    Parameters
    ----------
    schema : pyarrow.Schema
        The predictor's output schema.
    """
    if "domains" not in schema.names:
        return False
    data_type = schema.field("domains").type
    return bool(pa.types.is_list(data_type) and pa.types.is_struct(data_type.value_type))


class Predictor(ABC):
    """A model that maps a batch of proteins to a table with one row per protein.

    Instances are sent to workers, so they must be picklable, and should load large weights lazily. Structured values
    stay structured, as nested Arrow columns, and are formatted once, at the output. Output formats and reports
    recognize these columns in any predictor's schema:

    ``ss3``, ``ss8``, ``topology``, ``disorder``
        ``string``, one character per residue.
    ``ss3_probabilities``
        ``list<float32>``: the residues × 3 matrix in ``SS3`` order, flattened row by row, with ``DETAIL_ROLE``.
    ``domains``
        ``list<struct>`` with at least ``ranges`` (``list<struct<start: int32, end: int32>>``, 1-based and inclusive),
        ``class``, ``fold``, ``fold_confidence`` and ``fold_name``.
    ``runners_up``
        ``list<struct<fold: string, confidence: float64>>``.

    Any other list column, such as a multi-label target or a number per residue, is written joined by ``;``.
    """

    @property
    @abstractmethod
    def reference(self) -> str:
        """The model's name and version, such as ``classes@3``: the ``model`` column of every output."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hexadecimal digest of everything that determines the predictions. Stored predictions are keyed by it."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A phrase for reports, such as ``the built-in fast model, from the sequence alone``."""

    @property
    @abstractmethod
    def output_schema(self) -> pa.Schema:
        """The declared columns of :meth:`predict_batch`, without ``id``, ``length`` and ``model``."""

    @property
    def required_inputs(self) -> Mapping[InputKind, Sequence[Origin]]:
        """The inputs besides the sequence that the model reads, each with the origins that it had in training."""
        return {}

    @property
    def stored_extractors(self) -> Sequence[Extractor]:
        """The extractors whose stored values :meth:`predict_features` takes. Empty if the model reads none."""
        return ()

    @property
    def uses_encoder(self) -> bool:
        """Whether a batch runs a language model, which makes it slow enough to deduplicate and checkpoint."""
        return False

    def preload_weights(self) -> None:  # noqa: B027
        """Start loading weights in the background. Called before the input is read, if batches run in this process."""

    def to_device(self, device: str, core_count: int) -> Self:
        """Return this model with its encoder on ``device``. Called only if :attr:`uses_encoder`.

        Parameters
        ----------
        device : {"cpu", "cuda"}
            Where the encoder runs. :attr:`batch_residues` and :attr:`resources` may depend on it.
        core_count : int
            The number of CPU cores per GPU, which a batch on a GPU may use for the work after the encoder.
        """
        return self

    @property
    @abstractmethod
    def batch_residues(self) -> int:
        """The preferred number of residues in a batch: a second or two of work."""

    @property
    def resources(self) -> Mapping[str, float]:
        """The Dask resources that a batch needs, such as ``{"GPU": 1}``."""
        return {}

    @abstractmethod
    def predict_batch(self, proteins: Proteins) -> pa.Table:
        """Predict a batch, on one core unless its encoder runs on a GPU.

        Parameters
        ----------
        proteins : Proteins
            At least one protein, with every input in :attr:`required_inputs`.

        Returns
        -------
        pyarrow.Table
            One row per protein, in order, with :attr:`output_schema`.
        """

    def predict_features(self, proteins: Proteins, features: NDArray[np.float32]) -> pa.Table:
        """Predict a batch of a dataset from its stored features.

        Parameters
        ----------
        proteins : Proteins
            The batch's sequences.
        features : numpy.ndarray
            One row per protein: the columns of :attr:`stored_extractors`, side by side.

        Returns
        -------
        pyarrow.Table
            The same as :meth:`predict_batch`.
        """
        return self.predict_batch(proteins)

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Serialize the model as the content of a file that ``--model PATH`` loads."""
