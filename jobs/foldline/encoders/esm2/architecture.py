"""ESM-2's architecture, written once against operations that each back end implements."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.esm2.config import MAX_TOKENS, Esm2Config
from foldline.schemas.arrays import Float32Array

Tensor = TypeVar("Tensor")
Weights = Mapping[str, NDArray[Any]]
"""The arrays of the published ``model.safetensors``, by name."""

LAYER_NORM_EPSILON = 1e-5
TOKEN_DROPOUT_SCALE = 0.88  # 1 - 0.15 × 0.8: ESM's rescaling of an input without mask tokens
ROTARY_FREQUENCIES_KEY = "esm.encoder.layer.0.attention.self.rotary_embeddings.inv_freq"


class Operations(Protocol[Tensor]):
    """What a back end provides. Each operation is one that can be fused; names are prefixes of weight names."""

    def embed_tokens(self) -> Tensor:
        """Look up the input tokens in the table of ``get_embedding_table``."""

    def apply_layer_norm(self, inputs: Tensor, name: str) -> Tensor:
        """Normalize each token's vector."""

    def add_and_normalize(self, residual: Tensor, update: Tensor, name: str) -> tuple[Tensor, Tensor]:
        """Return ``residual + update``, and its layer normalization."""

    def apply_linear(self, inputs: Tensor, *names: str) -> Tensor:
        """Apply linear layers as one matrix product, with their outputs concatenated."""

    def apply_linear_gelu(self, inputs: Tensor, name: str) -> Tensor:
        """Apply a linear layer and then GELU."""

    def apply_attention(self, projections: Tensor) -> Tensor:
        """Apply multi-head self-attention with rotary position embeddings to concatenated queries, keys and values."""


def run_forward_pass(operations: Operations[Tensor], config: Esm2Config) -> tuple[list[Tensor], list[Tensor]]:
    """Run the pre-normalization transformer, or trace it if the operations build a graph.

    Parameters
    ----------
    operations
        The back end, which holds the input tokens and the weights.
    config
        The model size.

    Returns
    -------
    hidden_states : list
        The outputs of ``config.output_layers``. The last is after the final layer normalization.
    attention_outputs : list
        The concatenated head outputs of ``config.attention_layers``.
    """
    hidden_states = []
    attention_outputs = []
    residual = operations.embed_tokens()
    normalized = operations.apply_layer_norm(residual, "esm.encoder.layer.0.attention.LayerNorm")
    for layer_number in range(1, config.layer_count + 1):
        layer = f"esm.encoder.layer.{layer_number - 1}"
        is_last = layer_number == config.layer_count
        next_norm = "emb_layer_norm_after" if is_last else f"layer.{layer_number}.attention.LayerNorm"

        projection_names = [f"{layer}.attention.self.{name}" for name in ("query", "key", "value")]
        attention_output = operations.apply_attention(operations.apply_linear(normalized, *projection_names))
        update = operations.apply_linear(attention_output, f"{layer}.attention.output.dense")
        residual, normalized = operations.add_and_normalize(residual, update, f"{layer}.LayerNorm")

        intermediate = operations.apply_linear_gelu(normalized, f"{layer}.intermediate.dense")
        update = operations.apply_linear(intermediate, f"{layer}.output.dense")
        residual, normalized = operations.add_and_normalize(residual, update, f"esm.encoder.{next_norm}")

        if layer_number in config.output_layers:
            hidden_states.append(normalized if is_last else residual)
        if layer_number in config.attention_layers:
            attention_outputs.append(attention_output)
    return hidden_states, attention_outputs


def get_embedding_table(weights: Weights) -> Float32Array:
    """Return the token embeddings as vocabulary × hidden size, rescaled for token dropout."""
    return weights["esm.embeddings.word_embeddings.weight"] * np.float32(TOKEN_DROPOUT_SCALE)


def compute_rotary_tables(weights: Weights) -> tuple[Float32Array, Float32Array]:
    """Return the cosines and the sines of the rotary embedding, each as positions × half the head size."""
    angles = np.outer(np.arange(MAX_TOKENS, dtype=np.float32), weights[ROTARY_FREQUENCIES_KEY])
    return np.cos(angles), np.sin(angles)
