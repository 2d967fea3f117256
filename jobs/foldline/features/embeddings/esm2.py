"""The feature families of the ESM-2 language model."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.encoder import Encoder
from foldline.encoders.esm2.config import ESM2_CONFIGS
from foldline.encoders.network import ResidualNetwork
from foldline.features.embeddings.pooling import PooledEmbedding
from foldline.features.embeddings.segment_pooling import list_pooled_columns, pool_segments
from foldline.schemas.alphabets import SS3, SS8, SS8_TO_SS3
from foldline.schemas.arrays import Float32Array
from foldline.schemas.families import Family, Parameter

REFERENCE = "Lin et al. 2023"
CPU_TASK_RESIDUES = 15_000

STRUCTURE_HEADS = Path(__file__).with_name("structure_heads.npz")
"""Part of the definition of ``esm2-segments``, and independent of the built-in predictor, which may be retrained."""
STRUCTURE_HEAD_SIZES = {"8M": "8M", "150M": "150M", "650M": "150M"}
"""For each size of ``esm2-segments``, the model from which its secondary structure is predicted."""
SEGMENT_ATTENTION_LAYERS = slice(1, None, 2)

_SS8_TO_SS3_MATRIX = np.eye(len(SS3), dtype=np.float32)[[SS3.index(state) for state in SS8.translate(SS8_TO_SS3)]]


def _create_encoders(device: str, size: str, **_: Any) -> list[Encoder]:
    from foldline.encoders.esm2.factory import create_esm2_encoder

    return [create_esm2_encoder(size, device)]


def _list_layer_columns(prefix: str, layers: Iterable[int], size: str) -> list[str]:
    return [f"{prefix}{layer}_{unit}" for layer in layers for unit in range(ESM2_CONFIGS[size].hidden_size)]


def _flatten_layers(attention_means: Float32Array) -> Float32Array:
    chain_count, layer_count, hidden_size = attention_means.shape
    return attention_means.reshape(chain_count, layer_count * hidden_size)


def _list_mean_columns(size: str) -> list[str]:
    config = ESM2_CONFIGS[size]
    attention_columns = _list_layer_columns("attention", config.attention_layers, size)
    return _list_layer_columns("layer", config.output_layers, size) + attention_columns


def _pool_means(batch: EncodedBatch, size: str) -> Float32Array:
    return np.hstack([batch.average_chains(), _flatten_layers(batch.get_attention_means())])


def _create_segment_encoders(device: str, size: str) -> list[Encoder]:
    return _create_encoders(device, size) + _create_encoders(device, STRUCTURE_HEAD_SIZES[size])


def _list_segment_columns(size: str) -> list[str]:
    config = ESM2_CONFIGS[size]
    attention_columns = _list_layer_columns("attention", config.attention_layers[SEGMENT_ATTENTION_LAYERS], size)
    return list_pooled_columns(config.output_layers, config.hidden_size) + attention_columns


def _pool_by_structure(batch: EncodedBatch, structure_batch: EncodedBatch, size: str) -> Float32Array:
    ss8_logits = structure_batch.apply_network(load_structure_head(STRUCTURE_HEAD_SIZES[size]))[:, : len(SS8)]
    ss8_probabilities = np.exp(ss8_logits - ss8_logits.max(axis=1, keepdims=True))
    ss8_probabilities /= ss8_probabilities.sum(axis=1, keepdims=True)
    selections = [(rows, ss8_probabilities[rows] @ _SS8_TO_SS3_MATRIX) for rows in batch.chain_slices]
    attention_means = batch.get_attention_means()[:, SEGMENT_ATTENTION_LAYERS]
    return np.hstack([pool_segments(batch, selections), _flatten_layers(attention_means)])


@cache
def load_structure_head(size: str) -> ResidualNetwork:
    """Load the network that predicts secondary structure for ``esm2-segments``.

    Parameters
    ----------
    size
        A value of ``STRUCTURE_HEAD_SIZES``.

    Returns
    -------
    ResidualNetwork
        A network whose first outputs are the logits of ``SS8``.
    """
    with np.load(STRUCTURE_HEADS) as arrays:
        return ResidualNetwork.from_arrays(arrays, f"{size}.")


def _list_residue_columns(size: str, layers: str) -> list[str]:
    output_layers = ESM2_CONFIGS[size].output_layers
    return _list_layer_columns("layer", output_layers if layers == "all" else output_layers[-1:], size)


def _select_layers(batch: EncodedBatch, size: str, layers: str) -> Float32Array:
    hidden_states = batch.get_hidden_states()
    return hidden_states if layers == "all" else hidden_states[:, -ESM2_CONFIGS[size].hidden_size :].copy()


_SIZE = Parameter("150M", "the model's size", choices=tuple(ESM2_CONFIGS))

FAMILIES = [
    Family(
        name="esm2",
        version=1,
        input="sequence",
        summary="The ESM-2 language model: means of four layers, and of the middle layers' attention heads",
        reference=REFERENCE,
        columns=_list_mean_columns,
        compute=PooledEmbedding(_create_encoders, _pool_means),
        parameters={"size": _SIZE},
        batch_residues=CPU_TASK_RESIDUES,
    ),
    Family(
        name="esm2-segments",
        version=1,
        input="sequence",
        summary="The ESM-2 language model, pooled over predicted helices and strands and along their order",
        reference=REFERENCE,
        columns=_list_segment_columns,
        compute=PooledEmbedding(_create_segment_encoders, _pool_by_structure),
        parameters={"size": Parameter(_SIZE.default, _SIZE.help, choices=tuple(STRUCTURE_HEAD_SIZES))},
        batch_residues=CPU_TASK_RESIDUES,
    ),
    Family(
        name="esm2-residues",
        version=1,
        input="sequence",
        summary="The ESM-2 language model's hidden states, a row per residue",
        reference=REFERENCE,
        columns=_list_residue_columns,
        compute=PooledEmbedding(_create_encoders, _select_layers),
        parameters={"size": _SIZE, "layers": Parameter("all", "four layers, or the last", choices=("all", "last"))},
        batch_residues=CPU_TASK_RESIDUES,
        per_residue=True,
    ),
]
