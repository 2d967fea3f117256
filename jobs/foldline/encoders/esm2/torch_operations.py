"""ESM-2's operations in PyTorch, on packed windows."""

import logging
from functools import cache
from itertools import pairwise
from types import ModuleType

import numpy as np
import torch
from torch.nn import functional

from foldline.encoders.esm2.architecture import LAYER_NORM_EPSILON, Weights, compute_rotary_tables, get_embedding_table
from foldline.encoders.esm2.config import HEAD_COUNT
from foldline.encoders.esm2.packing import PackedWindows
from foldline.encoders.torch_batch import copy_to_device

MIN_FLASH_ATTENTION_CAPABILITY = (8, 0)  # Ampere, which also introduced bfloat16

logger = logging.getLogger("foldline")


@cache
def supports_flash_attention(device: str) -> bool:
    """Return whether ``device`` (``"cpu"`` or ``"cuda"``) runs flash attention in bfloat16."""
    return (
        device == "cuda"
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability() >= MIN_FLASH_ATTENTION_CAPABILITY
    )


@cache
def _load_fused_kernels() -> ModuleType | None:
    """Return the Triton kernels, or None if they cannot be compiled: Triton needs Linux and a C compiler."""
    try:
        from foldline.encoders.esm2 import triton_kernels

        vector = torch.ones(32, dtype=torch.bfloat16, device="cuda")
        triton_kernels.add_and_normalize(vector[None], vector[None], vector, vector, LAYER_NORM_EPSILON)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton passes on the errors of whichever tool failed
        logger.warning("Running ESM-2 without fused kernels, because Triton is not usable: %s", error)
        return None
    return triton_kernels


class DeviceWeights:
    """The weights on a device.

    Parameters
    ----------
    weights
        The published weights.
    device
        ``"cpu"`` or ``"cuda"``.
    dtype
        The precision, or None for the fastest that the device supports.
    """

    def __init__(self, weights: Weights, device: str, dtype: torch.dtype | None) -> None:
        self.device = torch.device(device)
        self.uses_flash_attention = supports_flash_attention(device) and dtype != torch.float32
        self.dtype = dtype or (torch.bfloat16 if self.uses_flash_attention else torch.float32)
        self.fused_kernels = _load_fused_kernels() if self.uses_flash_attention else None
        self.embedding_table = torch.tensor(get_embedding_table(weights), device=self.device).to(self.dtype)
        self.cosines, self.sines = (torch.tensor(table, device=self.device) for table in compute_rotary_tables(weights))
        self._tensors = {
            name: copy_to_device(array, torch.device("cpu")).to(self.device).to(self.dtype)
            for name, array in weights.items()
            if name.startswith("esm.encoder.")
        }
        self._layers: dict[tuple[str, ...], tuple[torch.Tensor, torch.Tensor]] = {}

    def get_layer(self, *names: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the weight and the bias of the layers ``names``, concatenated along their outputs."""
        if names not in self._layers:
            weight = torch.cat([self._tensors[f"{name}.weight"] for name in names])
            bias = torch.cat([self._tensors[f"{name}.bias"] for name in names])
            self._layers[names] = (weight, bias)
            for name in names:
                del self._tensors[f"{name}.weight"]
        return self._layers[names]


class TorchOperations:
    """``Operations`` on tokens × channels tensors, for one forward pass.

    Parameters
    ----------
    weights
        The model's weights.
    packed
        The input.
    """

    def __init__(self, weights: DeviceWeights, packed: PackedWindows) -> None:
        self._weights = weights
        self._packed = packed
        self._positions = copy_to_device(packed.positions, weights.device)
        self._offsets = copy_to_device(packed.offsets.astype(np.int32), weights.device)
        self._max_length = int(np.diff(packed.offsets).max())

    def embed_tokens(self) -> torch.Tensor:
        tokens = copy_to_device(self._packed.tokens, self._weights.device)
        return functional.embedding(tokens, self._weights.embedding_table)

    def apply_layer_norm(self, inputs: torch.Tensor, name: str) -> torch.Tensor:
        gain, bias = self._weights.get_layer(name)
        return functional.layer_norm(inputs, gain.shape, gain, bias, LAYER_NORM_EPSILON)

    def add_and_normalize(
        self, residual: torch.Tensor, update: torch.Tensor, name: str
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self._weights.fused_kernels is None:
            total = residual + update
            return total, self.apply_layer_norm(total, name)
        gain, bias = self._weights.get_layer(name)
        total, normalized = self._weights.fused_kernels.add_and_normalize(
            residual, update, gain, bias, LAYER_NORM_EPSILON
        )
        return total, normalized

    def apply_linear(self, inputs: torch.Tensor, *names: str) -> torch.Tensor:
        return functional.linear(inputs, *self._weights.get_layer(*names))

    def apply_linear_gelu(self, inputs: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weights.get_layer(name)
        # On CUDA this is cuBLASLt's GELU epilogue, whose tanh approximation errs by less than bfloat16's rounding.
        return torch._addmm_activation(bias, inputs, weight.T, use_gelu=True)

    def apply_attention(self, projections: torch.Tensor) -> torch.Tensor:
        heads = projections.view(len(projections), 3, HEAD_COUNT, -1)
        self._apply_rotary_embedding(heads)
        query, key, value = heads.unbind(dim=1)
        if self._weights.uses_flash_attention:
            from torch.nn.attention.varlen import varlen_attn

            outputs = varlen_attn(query, key, value, self._offsets, self._offsets, self._max_length, self._max_length)
            assert isinstance(outputs, torch.Tensor)
            return outputs.flatten(1)
        outputs = torch.empty_like(query)
        for start, stop in pairwise(self._packed.offsets.tolist()):
            window_query, window_key, window_value = heads[None, start:stop].permute(2, 0, 3, 1, 4)
            window_outputs = functional.scaled_dot_product_attention(window_query, window_key, window_value)
            outputs[start:stop] = window_outputs[0].transpose(0, 1)
        return outputs.flatten(1)

    def _apply_rotary_embedding(self, heads: torch.Tensor) -> None:
        """Rotate the queries and keys of ``heads`` in place. It is tokens × 3 × heads × head size."""
        weights = self._weights
        if weights.fused_kernels is not None:
            weights.fused_kernels.apply_rotary_embedding(heads, self._positions, weights.cosines, weights.sines)
            return
        cosines = weights.cosines[self._positions, None, None]
        sines = weights.sines[self._positions, None, None]
        low, high = heads[:, :2].chunk(2, dim=-1)
        rotated_low = low * cosines - high * sines
        high.copy_(high * cosines + low * sines)
        low.copy_(rotated_low)
