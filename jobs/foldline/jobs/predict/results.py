"""A batch of predictions, and its form as a flat table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldline.schemas.predictors import COLUMN_ROLE_KEY, DETAIL_ROLE, PROBABILITY_ROLE, Predictor
from foldline.schemas.proteins import Proteins

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Predictions:
    """Proteins in input order, with one row of a predictor's outputs for each.

    Attributes
    ----------
    predictor : Predictor
        The model that made the predictions.
    ids, descriptions : sequence of str
        Each protein's id and the rest of its header. Ids may repeat.
    proteins : Proteins
        The sequences.
    outputs : pyarrow.Table
        The outputs in the predictor's schema, with structured values as nested columns.
    has_probabilities : bool
        Whether the flat table includes a classifier's probability of every class.
    """

    predictor: Predictor
    ids: Sequence[str]
    descriptions: Sequence[str]
    proteins: Proteins
    outputs: pa.Table
    has_probabilities: bool = False

    @classmethod
    def create_empty(cls, predictor: Predictor) -> Predictions:
        """Return the predictions of no protein, which still have every column.

        Parameters
        ----------
        predictor : Predictor
            The model that declares the columns.
        """
        return cls(predictor, [], [], Proteins.from_sequences([]), predictor.output_schema.empty_table())

    @classmethod
    def concatenate(cls, batches: Sequence[Predictions]) -> Predictions:
        """Join batches of one predictor end to end.

        Parameters
        ----------
        batches : sequence of Predictions
            At least one batch.
        """
        return cls(
            batches[0].predictor,
            [protein_id for batch in batches for protein_id in batch.ids],
            [description for batch in batches for description in batch.descriptions],
            Proteins.concat([batch.proteins for batch in batches]),
            pa.concat_tables(batch.outputs for batch in batches),
            batches[0].has_probabilities,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def to_table(self) -> pa.Table:
        """Return the table that ``predict`` writes: ``id``, ``length``, the outputs as scalars, and ``model``."""
        omitted_roles = {DETAIL_ROLE} if self.has_probabilities else {DETAIL_ROLE, PROBABILITY_ROLE}
        columns = {"id": pa.array(self.ids, pa.string()), "length": pa.array(self.proteins.lengths, pa.int64())}
        for field in self.predictor.output_schema:
            if (field.metadata or {}).get(COLUMN_ROLE_KEY) not in omitted_roles:
                name = f"predicted_{field.name}" if field.name in ("id", "length", "model") else field.name
                columns[name] = _flatten_column(field.name, self.outputs[field.name])
        columns["model"] = pa.repeat(self.predictor.reference, len(self))
        return pa.table(columns)

    def to_pandas(self) -> pd.DataFrame:
        """Return :meth:`to_table` as a DataFrame."""
        frame: pd.DataFrame = self.to_table().to_pandas()
        return frame

    def list_ss3_probabilities(self) -> list[np.ndarray]:
        """Return each protein's matrix of residues × 3 probabilities, in ``SS3`` order."""
        column = self.outputs["ss3_probabilities"]
        return [matrix.values.to_numpy().reshape(-1, 3) for matrix in column]


def _flatten_column(name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Format a list column as text, with ``;`` between its items. Other columns are returned as they are."""
    if not pa.types.is_list(column.type):
        return column
    if not pa.types.is_struct(column.type.value_type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), ";")
    format_item = _ITEM_FORMATTERS[name]
    return pa.array([";".join(map(format_item, items)) for items in column.to_pylist()], pa.string())


def _format_domain(domain: Mapping[str, Any]) -> str:
    ranges = ",".join(f"{item['start']}-{item['end']}" for item in domain["ranges"])
    return f"{ranges}:{domain['class']}:{domain['fold']}:{domain['fold_confidence']:.2f}"


def _format_runner_up(candidate: Mapping[str, Any]) -> str:
    return f"{candidate['fold']}:{candidate['confidence']:.2f}"


_ITEM_FORMATTERS = {"domains": _format_domain, "runners_up": _format_runner_up}


def concatenate_frames(batches: Iterable[Predictions]) -> pd.DataFrame:
    """Return the flat tables of some batches as one DataFrame.

    Parameters
    ----------
    batches : iterable of Predictions
        At least one batch.
    """
    frame: pd.DataFrame = pa.concat_tables([batch.to_table() for batch in batches]).combine_chunks().to_pandas()
    return frame
