"""Compute several extractors on one batch, with a single pass of each encoder."""

from collections.abc import Mapping, Sequence

from foldline.encoders.encoder import Encoder
from foldline.features.embeddings.pooling import PooledEmbedding, compute_embeddings
from foldline.schemas.arrays import Float32Array
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import Proteins


def uses_encoder(extractor: Extractor) -> bool:
    """Return whether ``extractor`` runs a language model. Only then does the device matter."""
    return isinstance(extractor.family.compute, PooledEmbedding)


def group_by_forward_pass(extractors: Sequence[Extractor]) -> list[list[Extractor]]:
    """Group extractors for ``compute_features``, so that few results are in memory at once.

    Parameters
    ----------
    extractors
        Any extractors.

    Returns
    -------
    list of list of Extractor
        The embedding families together, because they share forward passes, and every other family alone.
    """
    embeddings = [extractor for extractor in extractors if uses_encoder(extractor)]
    groups = [[extractor] for extractor in extractors if not uses_encoder(extractor)]
    return [embeddings, *groups] if embeddings else groups


def list_encoders(extractors: Sequence[Extractor], device: str) -> list[Encoder]:
    """List the distinct encoders that some extractors run.

    Parameters
    ----------
    extractors
        Any extractors.
    device
        ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    list of Encoder
        Empty if no extractor is an embedding.
    """
    encoders: list[Encoder] = []
    for extractor in extractors:
        if isinstance(extractor.family.compute, PooledEmbedding):
            encoders += extractor.family.compute.create_encoders(device, **extractor.settings)
    return list(dict.fromkeys(encoders))


def get_batch_residues(extractors: Sequence[Extractor], device: str) -> int:
    """Get the residue limit of one task that computes some extractors.

    Parameters
    ----------
    extractors
        At least one extractor.
    device
        ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    int
        The smallest limit of the families. An embedding's is at least its encoder's preferred batch size.
    """
    limits = []
    for extractor in extractors:
        preferred_sizes = [encoder.batch_residues for encoder in list_encoders([extractor], device)]
        limits.append(max([extractor.family.batch_residues, *preferred_sizes]))
    return min(limits)


def get_resources(extractors: Sequence[Extractor], device: str) -> Mapping[str, float]:
    """Get the Dask worker resources of one task that computes some extractors.

    Parameters
    ----------
    extractors
        Any extractors.
    device
        ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    mapping
        The largest amount of each resource that an encoder needs.
    """
    resources: dict[str, float] = {}
    for encoder in list_encoders(extractors, device):
        for name, amount in encoder.resources.items():
            resources[name] = max(amount, resources.get(name, 0))
    return resources


def compute_features(extractors: Sequence[Extractor], proteins: Proteins, device: str = "auto") -> list[Float32Array]:
    """Compute extractors on one batch.

    Parameters
    ----------
    extractors
        The extractors. Embedding families with equal encoders share one forward pass.
    proteins
        A batch with the inputs that they need.
    device
        Where encoders run: ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    list of numpy.ndarray
        The validated values of each extractor.
    """
    requests = {
        extractor: (extractor.family.compute, extractor.settings)
        for extractor in extractors
        if isinstance(extractor.family.compute, PooledEmbedding)
    }
    embeddings = compute_embeddings(list(requests.values()), proteins, device) if requests else []
    embedding_values = dict(zip(requests, embeddings, strict=True))
    return [
        extractor.validate_values(embedding_values[extractor], proteins)
        if extractor in embedding_values
        else extractor.compute(proteins)
        for extractor in extractors
    ]
