"""An on-disk cache of the encoder's output, from which an interrupted training run resumes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.cache import write_atomically


@dataclass(frozen=True)
class HiddenStateCache:
    """One float16 file per sequence.

    Attributes
    ----------
    directory : pathlib.Path
        An existing directory, used for one encoder only.
    encode : callable
        Takes sequences and a progress title, and yields each sequence's residues × channels.
    """

    directory: Path
    encode: Callable[[list[str], str], Iterable[NDArray[np.float16]]]

    def add_sequences(self, sequences: Iterable[str], name: str) -> None:
        """Encode the sequences that the cache lacks.

        Parameters
        ----------
        sequences : iterable of str
            The sequences.
        name : str
            What they are, for the progress display.
        """
        missing = [sequence for sequence in dict.fromkeys(sequences) if not self.get_path(sequence).exists()]
        if not missing:
            return
        for sequence, hidden_states in zip(missing, self.encode(missing, f"Embedding {name}"), strict=True):
            with write_atomically(self.get_path(sequence)) as temporary_path:
                np.save(temporary_path, hidden_states)

    def get_path(self, sequence: str) -> Path:
        """Return the file of ``sequence``."""
        return self.directory / f"{xxhash.xxh3_128_hexdigest(sequence.encode())}.npy"

    def read_states(self, sequence: str) -> NDArray[np.float16]:
        """Return the residues × channels of a sequence that was added."""
        return np.asarray(np.load(self.get_path(sequence)))

    def read_batch(self, sequence: str) -> EncodedBatch:
        """Return the hidden states of a sequence that was added, as a batch of one chain."""
        return EncodedBatch(np.array([0, len(sequence)]), self.read_states(sequence).astype(np.float32))
