"""The parts of the model that locate domains and define their embedding space."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.intervals import SuperfamilyLocator
from foldline.structure.projection import LdaProjection
from foldline.structure.quantization import dequantize_array, quantize_array, quantize_network

PROJECTION_STEP = 0.25
VECTOR_STEP = 0.4
"""Quantization steps, as fractions of a column's root mean square."""


@dataclass(frozen=True, eq=False)
class Backbone:
    """The residue head, the interval scorer, and the projections of pooled hidden states.

    It keeps the stored arrays, so a model that reuses it saves them bit for bit.

    Attributes
    ----------
    arrays : mapping of str to numpy.ndarray
        The quantized weights. The keys are part of the file format.
    """

    arrays: Mapping[str, NDArray[Any]]

    @classmethod
    def from_parts(
        cls,
        *,
        encoder_size: str,
        residue_arrays: Mapping[str, NDArray[Any]],
        locator: SuperfamilyLocator,
        interval_scorer: ResidualNetwork,
        projection: LdaProjection,
        class_head: ResidualNetwork,
        vectors: NDArray[np.float32],
    ) -> Self:
        """Quantize trained parts.

        Parameters
        ----------
        encoder_size : str
            The size of ESM-2 whose hidden states they read.
        residue_arrays : mapping of str to numpy.ndarray
            The result of :func:`quantize_residue_head`, or another backbone's :attr:`residue_arrays`.
        locator, interval_scorer, projection, class_head
            The other parts.
        vectors : numpy.ndarray
            The training domains' unit vectors, which set the quantization step of all reference vectors.

        Returns
        -------
        Backbone
        """
        return cls(
            {
                "encoder_size": np.array(encoder_size),
                **residue_arrays,
                **_quantize_locator(locator),
                **quantize_network("interval_scorer.", interval_scorer),
                **_quantize_projection("projection.", projection),
                **quantize_network("class_head.", class_head),
                "vector_step": compute_vector_step(vectors),
            }
        )

    @property
    def encoder_size(self) -> str:
        """The size of ESM-2, such as ``150M``."""
        return str(self.arrays["encoder_size"])

    @property
    def residue_arrays(self) -> dict[str, NDArray[Any]]:
        """The stored arrays of the residue head, with its digest."""
        return {key: array for key, array in self.arrays.items() if key.startswith("residue_head.")}

    @property
    def residue_head_digest(self) -> str:
        """The identity of the residue head, which stores record as the origin of its ``ss`` inputs."""
        return str(self.arrays["residue_head.digest"])

    @cached_property
    def residue_head(self) -> ResidualNetwork:
        """Maps hidden states to the logits of secondary structure and of domain boundaries."""
        return ResidualNetwork.from_arrays(self.arrays, "residue_head.")

    @cached_property
    def locator(self) -> SuperfamilyLocator:
        """Compares candidate intervals with the training superfamilies."""
        centroids = dequantize_array(self.arrays, "locator.centroids")
        return SuperfamilyLocator(self._read_projection("locator."), centroids, self.arrays["locator.lengths"])

    @cached_property
    def interval_scorer(self) -> ResidualNetwork:
        """Maps an interval's features to the logit of its overlap with a true domain."""
        return ResidualNetwork.from_arrays(self.arrays, "interval_scorer.")

    @cached_property
    def projection(self) -> LdaProjection:
        """Maps a domain's pooled hidden states to its vector."""
        return self._read_projection("projection.")

    @cached_property
    def class_head(self) -> ResidualNetwork:
        """Maps a domain's pooled hidden states to the logits of the SCOPe classes, and of not being a domain."""
        return ResidualNetwork.from_arrays(self.arrays, "class_head.")

    @property
    def vector_step(self) -> NDArray[np.float32]:
        """The quantization step of each dimension of the reference vectors."""
        return self.arrays["vector_step"]

    def replace_locator(self, locator: SuperfamilyLocator) -> Self:
        """Return this backbone with another ``locator``."""
        arrays = {key: array for key, array in self.arrays.items() if not key.startswith("locator.")}
        return type(self)({**arrays, **_quantize_locator(locator)})

    def _read_projection(self, prefix: str) -> LdaProjection:
        matrix = dequantize_array(self.arrays, prefix + "matrix")
        return LdaProjection(self.arrays[prefix + "shift"], self.arrays[prefix + "scale"], matrix)


def compute_vector_step(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the quantization step of each column of ``vectors``."""
    return np.asarray(VECTOR_STEP * np.sqrt(np.mean(vectors**2, axis=0)))


def quantize_vectors(vectors: NDArray[np.float32], step: NDArray[np.float32]) -> NDArray[np.int8]:
    """Round unit vectors to multiples of ``step``."""
    return np.asarray(np.rint(vectors / step).clip(-127, 127), np.int8)


def quantize_residue_head(network: ResidualNetwork) -> dict[str, NDArray[Any]]:
    """Return the stored arrays of a newly trained residue head, with their digest."""
    arrays = quantize_network("residue_head.", network)
    digest = xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays.values()))
    return {**arrays, "residue_head.digest": np.array(digest)}


def _quantize_locator(locator: SuperfamilyLocator) -> dict[str, NDArray[Any]]:
    return {
        **_quantize_projection("locator.", locator.projection),
        **quantize_array("locator.centroids", locator.centroids, VECTOR_STEP),
        "locator.lengths": locator.lengths,
    }


def _quantize_projection(prefix: str, projection: LdaProjection) -> dict[str, NDArray[Any]]:
    matrix_arrays = quantize_array(prefix + "matrix", projection.matrix, PROJECTION_STEP)
    return {prefix + "shift": projection.shift, prefix + "scale": projection.scale, **matrix_arrays}
