"""Secondary-structure probabilities from the built-in model, as the input ``ss``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.encoder import Encoder
from foldline.features.computation import compute_features, get_batch_residues, get_resources, list_encoders
from foldline.features.embeddings.pooling import PooledEmbedding
from foldline.jobs.profiles.backfill import backfill_rows, index_stored_inputs
from foldline.jobs.profiles.makers import InputBatch, RowOrigin, count_residues
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import Float32Array
from foldline.schemas.families import Extractor, Family
from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.storage.datasets import Dataset
from foldline.storage.segments import NO_SEGMENT
from foldline.storage.store import Store

MAX_BATCH_RESIDUES = 8000
MODEL_NAME = "default"


@dataclass(frozen=True, eq=False)
class SecondaryStructureMaker:
    """The ``InputMaker`` of ``ss``.

    Parameters
    ----------
    precomputed
        Probabilities by sequence, which ``map_batches`` returns without running the model.
    """

    precomputed: Mapping[str, Float32Array] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        """Names the weights, so that predictions from other weights are not reused."""
        return str(_create_extractor().settings["origin"])

    def compute_batch(self, sequences: Sequence[str]) -> InputBatch:
        """Predict ``sequences`` on the calling thread's CPU."""
        return _predict_batch(sequences, "cpu")

    def map_batches(self, runner: Runner, sequences: Sequence[str]) -> Iterator[InputBatch]:
        """Predict ``sequences`` on ``runner`` and its device."""
        known_sequences = [sequence for sequence in sequences if sequence in self.precomputed]
        if known_sequences:
            probabilities = np.concatenate([self.precomputed[sequence] for sequence in known_sequences])
            yield _create_batch(Proteins.from_sequences(known_sequences), probabilities)
        sequences = [sequence for sequence in sequences if sequence not in self.precomputed]
        if not sequences:
            return
        extractors = [_create_extractor()]
        lengths = np.array([len(sequence) for sequence in sequences])
        batch_residues = get_batch_residues(extractors, runner.device)
        if runner.device == "cpu":  # a small job gets smaller batches, so that it uses every core
            batch_residues = min(batch_residues, lengths.sum() // (4 * runner.core_count))
        yield from runner.map(
            _predict_batch,
            [sequences[rows] for rows in split_into_batches(lengths, batch_residues)],
            runner.device,
            title="Predicting structure",
            weight=count_residues,
            resources=get_resources(extractors, runner.device),
        )


def select_shared_embeddings(extractors: Sequence[Extractor]) -> list[Extractor]:
    """Return those of ``extractors`` that run the same encoder as the prediction of ``ss``."""
    (encoder,) = list_encoders([_create_extractor()], "cpu")
    return [extractor for extractor in extractors if encoder in list_encoders([extractor], "cpu")]


def compute_features_with_structure(
    extractors: Sequence[Extractor], proteins: Proteins, device: str
) -> list[Float32Array]:
    """Compute extractors on proteins that lack ``ss``, which the forward pass of the embeddings predicts.

    Parameters
    ----------
    extractors
        The extractors.
    proteins
        A batch with their other inputs.
    device
        Where encoders run.

    Returns
    -------
    list of numpy.ndarray
        The values of each extractor.
    """
    independent = [extractor for extractor in extractors if extractor.family.input != "ss"]
    probabilities, *values = compute_features([_create_extractor(), *independent], proteins, device)
    computed = dict(zip(independent, values, strict=True))
    proteins = replace(proteins, ss=probabilities)
    return [computed[extractor] if extractor in computed else extractor.compute(proteins) for extractor in extractors]


def backfill_with_embeddings(
    store: Store, runner: Runner, dataset: Dataset, extractors: Sequence[Extractor]
) -> Dataset:
    """Supply missing ``ss`` inputs from the forward pass that stores a job's embeddings.

    Parameters
    ----------
    store
        The dataset's store.
    runner
        Where the encoder runs.
    dataset
        The proteins.
    extractors
        The job's features. Those that run the built-in model's encoder are extracted for the proteins without ``ss``.

    Returns
    -------
    Dataset
        The same version with pointers to the new inputs, or ``dataset`` itself if no extractor shares the encoder.
    """
    from foldline.jobs.extract import extract_features
    from foldline.jobs.matrices import read_matrix

    structure_extractor = _create_extractor()
    embeddings = select_shared_embeddings(extractors)
    is_missing = dataset.get_pointers("ss").segments == NO_SEGMENT
    if not embeddings or not is_missing.any():
        return dataset

    stored_inputs = index_stored_inputs(store, "ss", SecondaryStructureMaker().origin)
    sequences = store.read_proteins(dataset).sequences()
    rows = [row for row in np.flatnonzero(is_missing).tolist() if sequences[row] not in stored_inputs]
    precomputed = {}
    if rows:
        subset = dataset.take(rows)
        extract_features(store, runner, subset, [*embeddings, structure_extractor])
        blocks = np.split(read_matrix(store, runner, subset, [structure_extractor]), np.cumsum(subset.lengths)[:-1])
        precomputed = {sequences[row]: block for row, block in zip(rows, blocks, strict=True)}
    return backfill_rows(store, runner, dataset, SecondaryStructureMaker(precomputed), {"ss": is_missing}).dataset


@cache
def _create_extractor() -> Extractor:
    """Express the prediction as a per-residue embedding family, which can share a forward pass with others."""
    from foldline.structure.weights import get_secondary_structure_origin

    family = Family(
        name="builtin-ss",
        version=1,
        input="sequence",
        summary="The built-in model's probabilities of helix, strand and coil.",
        reference="",
        columns=lambda origin: SS3,
        compute=PooledEmbedding(_create_encoders, _predict_probabilities),
        batch_residues=MAX_BATCH_RESIDUES,
        per_residue=True,
        load=lambda: {"origin": get_secondary_structure_origin()},
    )
    return family.bind()


def _create_encoders(device: str, **_: Any) -> list[Encoder]:
    from foldline.encoders.esm2.factory import create_esm2_encoder
    from foldline.structure.weights import load_builtin_backbone

    return [create_esm2_encoder(load_builtin_backbone(MODEL_NAME).encoder_size, device)]


def _predict_probabilities(batch: EncodedBatch, **_: Any) -> Float32Array:
    from foldline.structure.residue_head import convert_logits, reduce_to_ss3
    from foldline.structure.weights import load_builtin_backbone

    return reduce_to_ss3(convert_logits(batch.apply_network(load_builtin_backbone(MODEL_NAME).residue_head)))


def _predict_batch(sequences: Sequence[str], device: str) -> InputBatch:
    proteins = Proteins.from_sequences(sequences)
    (probabilities,) = compute_features([_create_extractor()], proteins, device)
    return _create_batch(proteins, probabilities)


def _create_batch(proteins: Proteins, probabilities: Float32Array) -> InputBatch:
    batch = InputBatch()
    batch.add_rows("ss", replace(proteins, ss=probabilities), RowOrigin(SecondaryStructureMaker().origin))
    return batch
