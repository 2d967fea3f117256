"""The interface of a protein language model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from foldline.encoders.batch import EncodedBatch

CPU_BATCH_RESIDUES = 2_500


class Encoder(ABC):
    """A model that maps each residue of a sequence to a vector.

    Subclasses are frozen dataclasses that name a model and hold no weights. An instance is therefore cheap to send
    to a worker, and families whose encoders compare equal share one forward pass. Load the weights in
    ``encode_batch``, once per process.
    """

    @property
    def backend(self) -> str:
        """The runtime and precision, which the store records beside the features."""
        return type(self).__name__

    @property
    def batch_residues(self) -> int:
        """The preferred number of residues in one call of ``encode_batch``."""
        return CPU_BATCH_RESIDUES

    @property
    def resources(self) -> Mapping[str, float]:
        """The Dask worker resources that a task needs to call ``encode_batch``."""
        return {}

    @abstractmethod
    def encode_batch(self, sequences: Sequence[str]) -> EncodedBatch:
        """Compute the hidden states of a batch. Must be thread-safe.

        Parameters
        ----------
        sequences
            Non-empty sequences of upper-case letters, of any length.

        Returns
        -------
        EncodedBatch
            One row per residue, in the order of ``sequences``.
        """
