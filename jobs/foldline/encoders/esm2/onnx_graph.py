"""Build ESM-2 as an int8 ONNX graph from its safetensors weights."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from foldline.encoders.esm2.architecture import (
    LAYER_NORM_EPSILON,
    Weights,
    compute_rotary_tables,
    get_embedding_table,
    run_forward_pass,
)
from foldline.encoders.esm2.config import HEAD_COUNT, Esm2Config

CONTRIB_DOMAIN = "com.microsoft"


def quantize_weight(weight: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[Any]]:
    """Quantize a weight matrix to int8, with a scale per output.

    x86 without VNNI adds the products of two adjacent inputs in 16 bits. Inputs reach 255, so two adjacent quantized
    weights may sum to at most 128.

    Parameters
    ----------
    weight
        Inputs × outputs.

    Returns
    -------
    quantized : numpy.ndarray
        Inputs × outputs.
    scale : numpy.ndarray
        The factor that restores each output.
    """
    max_magnitude = np.abs(np.concatenate([weight, weight[::2] + weight[1::2]])).max(axis=0)
    scale = np.maximum(max_magnitude, 1e-12) / 127
    return np.rint(weight / scale).astype(np.int8), scale


class _GraphBuilder:
    """``Operations`` that append ONNX nodes. A tensor is the name of a node's output."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        position_offset = np.zeros(1, np.int64)
        self.rotary_inputs = [self._add_constant(array) for array in (position_offset, *compute_rotary_tables(weights))]

    def embed_tokens(self) -> str:
        return self._add_node("Gather", self._add_constant(get_embedding_table(self.weights)), "tokens")

    def apply_layer_norm(self, inputs: str, name: str) -> str:
        gain = self._add_constant(self.weights[f"{name}.weight"])
        bias = self._add_constant(self.weights[f"{name}.bias"])
        return self._add_node("LayerNormalization", inputs, gain, bias, epsilon=LAYER_NORM_EPSILON)

    def add_and_normalize(self, residual: str, update: str, name: str) -> tuple[str, str]:
        total = self._add_node("Add", residual, update)
        return total, self.apply_layer_norm(total, name)

    def apply_linear(self, inputs: str, *names: str) -> str:
        weight = np.concatenate([self.weights[f"{name}.weight"] for name in names]).T
        bias = np.concatenate([self.weights[f"{name}.bias"] for name in names])
        zero_point = np.array(0, np.int8)  # explicit, because the non-saturating kernel that tests compare needs it
        constants = [self._add_constant(array) for array in (*quantize_weight(weight), zero_point, bias)]
        return self._add_node("DynamicQuantizeMatMul", inputs, *constants, domain=CONTRIB_DOMAIN)

    def apply_linear_gelu(self, inputs: str, name: str) -> str:
        return self._add_node("Gelu", self.apply_linear(inputs, name), domain=CONTRIB_DOMAIN)

    def apply_attention(self, projections: str) -> str:
        query, key, value = self._add_multi_output_node("Split", [projections], 3, axis=2)
        query = self._add_node("RotaryEmbedding", query, *self.rotary_inputs, domain=CONTRIB_DOMAIN)
        key = self._add_node("RotaryEmbedding", key, *self.rotary_inputs, domain=CONTRIB_DOMAIN)
        return self._add_node("MultiHeadAttention", query, key, value, num_heads=HEAD_COUNT, domain=CONTRIB_DOMAIN)

    def _add_constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self._add_multi_output_node(operator, list(inputs), 1, **attributes)[0]

    def _add_multi_output_node(
        self, operator: str, inputs: list[str], output_count: int, **attributes: Any
    ) -> list[str]:
        outputs = [f"n{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs


def build_graph(weights: Weights, config: Esm2Config) -> onnx.ModelProto:
    """Trace the architecture into an ONNX model.

    Parameters
    ----------
    weights
        The published weights.
    config
        The model size.

    Returns
    -------
    onnx.ModelProto
        A graph from ``tokens`` (1 × tokens) to ``states`` and ``attention`` (1 × tokens × concatenated layers).
    """
    builder = _GraphBuilder(weights)
    hidden_states, attention_outputs = run_forward_pass(builder, config)
    outputs = {"states": hidden_states, "attention": attention_outputs}
    builder.nodes += [helper.make_node("Concat", tensors, [name], axis=2) for name, tensors in outputs.items()]
    graph = helper.make_graph(
        builder.nodes,
        "esm2",
        [helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, "T"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "T", None]) for name in outputs],
        builder.initializers,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
