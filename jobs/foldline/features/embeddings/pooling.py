"""The ``compute`` function of an embedding family: encoders, and a function that pools their output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.encoder import Encoder
from foldline.schemas.proteins import Proteins, split_into_batches


@dataclass(frozen=True)
class PooledEmbedding:
    """A ``Family.compute`` that declares its encoders, so that jobs can share their passes and schedule them on GPUs.

    Parameters
    ----------
    create_encoders
        ``create_encoders(device, **settings)`` returns the encoders, usually one.
    pool
        ``pool(*batches, **settings)`` reduces an ``EncodedBatch`` of each encoder to a row per protein or residue.
    """

    create_encoders: Callable[..., Sequence[Encoder]]
    pool: Callable[..., NDArray[Any]]

    def __call__(self, proteins: Proteins, **settings: Any) -> NDArray[Any]:
        """Compute the features on this machine's default device."""
        return compute_embeddings([(self, settings)], proteins, "auto")[0]


def compute_embeddings(
    requests: Sequence[tuple[PooledEmbedding, Mapping[str, Any]]], proteins: Proteins, device: str
) -> list[NDArray[Any]]:
    """Compute several embedding families with one pass of each distinct encoder.

    Parameters
    ----------
    requests
        Each family's ``compute`` and settings.
    proteins
        A batch of any size. It is encoded in batches of the size that the encoders prefer.
    device
        ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    list of numpy.ndarray
        The values of each request.
    """
    encoders_by_request = [embedding.create_encoders(device, **settings) for embedding, settings in requests]
    distinct_encoders = {encoder for encoders in encoders_by_request for encoder in encoders}
    blocks_by_request: list[list[NDArray[Any]]] = [[] for _ in requests]
    for sequences in _iter_batches(proteins, min(encoder.batch_residues for encoder in distinct_encoders)):
        batches = {encoder: encoder.encode_batch(sequences) for encoder in distinct_encoders}
        for (embedding, settings), encoders, blocks in zip(
            requests, encoders_by_request, blocks_by_request, strict=True
        ):
            blocks.append(embedding.pool(*(batches[encoder] for encoder in encoders), **settings))
    return [blocks[0] if len(blocks) == 1 else np.concatenate(blocks) for blocks in blocks_by_request]


def _iter_batches(proteins: Proteins, max_residues: int) -> Iterator[list[str]]:
    """Yield at least one batch, so that the result for no proteins has its width."""
    sequences = proteins.sequences()
    for rows in split_into_batches(proteins.lengths, max_residues) or [slice(0, 0)]:
        yield sequences[rows]
