"""The fitted preprocessing of a recipe as plain arrays, so that prediction does not import scikit-learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array
from foldline.schemas.errors import NotFoundError
from foldline.schemas.proteins import Proteins

MOTIF_STEP = "motifs"
"""The name, in recipes and model files, of the step that discovers motifs and appends their counts."""

MotifArrays = Mapping[str, NDArray[Any]]


def validate_step_name(name: str) -> None:
    """Raise NotFoundError unless ``name`` is that of a fitted step."""
    if name != MOTIF_STEP:
        raise NotFoundError.from_choices("fitted step", name, [MOTIF_STEP])


@dataclass(frozen=True, eq=False)
class Samples:
    """Stored features and, for recipes that read them, the proteins. Indexing selects rows of both."""

    features: NDArray[Any]
    proteins: Proteins | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.features.shape

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Int64Array) -> "Samples":
        return Samples(self.features[rows], None if self.proteins is None else self.proteins.take(rows))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.features, dtype)

    def __sizeof__(self) -> int:
        return self.features.nbytes

    def append_motif_counts(self, motifs: MotifArrays) -> "Samples":
        """Return these samples with one more column for each of ``motifs``."""
        from foldline.learn.motifs.counts import count_motifs

        assert self.proteins is not None
        counts = count_motifs(motifs, self.proteins)
        return Samples(np.hstack([self.features, counts], dtype=np.float32), self.proteins)


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Appends motif counts, selects ``columns`` and scales them to ``(value - offset) / scale``.

    Attributes
    ----------
    columns : ndarray of int
        The selected columns; best first if they are ranked.
    offset, scale : ndarray
        One value per selected column.
    motif_sets : sequence of mapping
        The motifs of each fitted step.
    """

    columns: Int64Array
    offset: Float64Array
    scale: Float64Array
    motif_sets: Sequence[MotifArrays] = ()

    def take(self, indices: Int64Array | slice) -> Self:
        """Return the preprocessor that gives only these of this one's output columns."""
        return replace(self, columns=self.columns[indices], offset=self.offset[indices], scale=self.scale[indices])

    def transform(self, samples: Samples) -> Float32Array:
        """Return the estimator's input for ``samples``."""
        for motifs in self.motif_sets:
            samples = samples.append_motif_counts(motifs)
        scaled: Float32Array = samples.features.take(self.columns, axis=1).astype(np.float32, copy=False)
        scaled -= self.offset.astype(np.float32)
        scaled /= np.maximum(self.scale, 1e-30).astype(np.float32)
        return scaled
