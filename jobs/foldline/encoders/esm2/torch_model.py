"""Run packed batches through ESM-2 on a PyTorch device, and recover from out-of-memory errors."""

import logging
import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from safetensors.numpy import load_file

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.esm2.architecture import Weights, run_forward_pass
from foldline.encoders.esm2.config import MAX_TOKENS, Esm2Config
from foldline.encoders.esm2.packing import PackedWindows, pack_sequences
from foldline.encoders.esm2.torch_operations import DeviceWeights, TorchOperations
from foldline.encoders.esm2.weights import get_safetensors_path
from foldline.encoders.torch_batch import TorchEncodedBatch, copy_to_device
from foldline.schemas.errors import InfrastructureError
from foldline.schemas.proteins import compute_offsets

INITIAL_MAX_TOKENS = 65_536

logger = logging.getLogger("foldline")
_load_lock = threading.Lock()


class TorchEsm2Model:
    """ESM-2's weights on one device, shared by the threads of a process.

    Parameters
    ----------
    config
        The model size.
    weights
        The published weights.
    device
        ``"cpu"`` or ``"cuda"``.
    dtype
        The precision. By default bfloat16 where the device has flash attention, and float32 elsewhere.

    Attributes
    ----------
    max_tokens : int
        The token limit of one forward pass, which an out-of-memory error halves.
    output_device : torch.device
        Where hidden states are collected: the model's device, or the host once that has run out of memory twice.
    """

    def __init__(self, config: Esm2Config, weights: Weights, device: str, dtype: torch.dtype | None = None) -> None:
        self.config = config
        self.weights = DeviceWeights(weights, device, dtype)
        self.max_tokens = INITIAL_MAX_TOKENS
        self.output_device = self.weights.device
        self._out_of_memory_count = 0
        self._forward_lock = threading.Lock()

    def encode_batch(self, sequences: Sequence[str]) -> EncodedBatch:
        """Encode sequences as ``Encoder.encode_batch`` does. On a GPU it returns once the kernels are queued."""
        while True:
            max_tokens = self.max_tokens
            passes = list(pack_sequences(sequences, max_tokens))
            with self._forward_lock:  # only one thread's activations are allocated at a time
                if max_tokens != self.max_tokens:
                    continue
                try:
                    return self._run_passes(sequences, passes)
                except torch.OutOfMemoryError:
                    pass  # handled below, where the traceback no longer references the failed pass's tensors
                self._reduce_memory_use(max(len(packed.tokens) for packed in passes))

    def _reduce_memory_use(self, failed_token_count: int) -> None:
        if failed_token_count <= MAX_TOKENS and self._out_of_memory_count >= 2:
            raise _create_memory_error(self.config)
        self._out_of_memory_count += 1
        self.max_tokens = max(failed_token_count // 2, MAX_TOKENS)
        if self._out_of_memory_count >= 2:
            self.output_device = torch.device("cpu")
        torch.cuda.empty_cache()
        logger.warning("The GPU is out of memory; continuing with %s tokens per forward pass", f"{self.max_tokens:,}")

    @torch.no_grad()
    def _run_passes(self, sequences: Sequence[str], passes: Sequence[PackedWindows]) -> EncodedBatch:
        config = self.config
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        offsets = compute_offsets(lengths)
        hidden_states = torch.empty((offsets[-1], config.channel_count), dtype=torch.float32, device=self.output_device)
        attention_shape = (len(sequences), len(config.attention_layers), config.hidden_size)
        attention_sums = torch.zeros(attention_shape, dtype=torch.float32, device=self.output_device)
        row_offsets = compute_offsets([len(packed.output_tokens) for packed in passes]).tolist()
        for packed, start, stop in zip(passes, row_offsets, row_offsets[1:], strict=False):
            self._run_pass(packed, hidden_states[start:stop], attention_sums)
        attention_sums /= copy_to_device(lengths, self.output_device)[:, None, None]
        return TorchEncodedBatch(offsets, hidden_states, attention_sums)

    def _run_pass(self, packed: PackedWindows, hidden_states: torch.Tensor, attention_sums: torch.Tensor) -> None:
        """Write one pass's rows to ``hidden_states``, and add its attention outputs to ``attention_sums``."""
        device = self.weights.device
        layer_outputs, attention_outputs = run_forward_pass(TorchOperations(self.weights, packed), self.config)
        output_tokens = copy_to_device(packed.output_tokens, device)
        for columns, layer_output in zip(hidden_states.chunk(len(layer_outputs), dim=1), layer_outputs, strict=True):
            columns.copy_(layer_output.index_select(0, output_tokens))

        # A product with a chains × tokens indicator matrix is deterministic, unlike a scatter-add.
        chains = slice(int(packed.output_chains[0]), int(packed.output_chains[-1]) + 1)
        token_chains = np.full(len(packed.tokens), -1)
        token_chains[packed.output_tokens] = packed.output_chains
        chain_indices = torch.arange(chains.start, chains.stop, device=device)
        indicator = (chain_indices[:, None] == copy_to_device(token_chains, device)).to(self.weights.dtype)
        sums = torch.stack([indicator @ attention_output for attention_output in attention_outputs], dim=1)
        attention_sums[chains] += sums.to(self.output_device)


def load_model(config: Esm2Config, device: str) -> TorchEsm2Model:
    """Load the published weights onto a device, once per process.

    Parameters
    ----------
    config
        The model size.
    device
        ``"cpu"`` or ``"cuda"``.

    Returns
    -------
    TorchEsm2Model
        The process's shared model.
    """
    with _load_lock:
        return _load_cached_model(config, device)


@cache
def _load_cached_model(config: Esm2Config, device: str) -> TorchEsm2Model:
    try:
        return TorchEsm2Model(config, load_file(get_safetensors_path(config)), device)
    except torch.OutOfMemoryError as error:
        raise _create_memory_error(config) from error


def _create_memory_error(config: Esm2Config) -> InfrastructureError:
    return InfrastructureError(
        f"the GPU has too little free memory for ESM-2 {config.name}; free some, use a smaller size, "
        "or set `device=cpu`"
    )
