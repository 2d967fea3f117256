"""ESM-2 on ONNX Runtime, in int8, for CPUs."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.encoder import Encoder
from foldline.encoders.esm2.config import Esm2Config
from foldline.encoders.esm2.tokenizer import iter_windows, tokenize_sequence
from foldline.encoders.esm2.weights import get_onnx_model_path
from foldline.schemas.proteins import compute_offsets

_session_lock = threading.Lock()


@dataclass(frozen=True)
class OnnxEsm2Encoder(Encoder):
    """ESM-2 with int8 weights, on the calling thread.

    It runs one window at a time: dynamic quantization takes its scales from the whole input, so a batched result
    would depend on the other sequences.

    Parameters
    ----------
    config
        The model size.
    """

    config: Esm2Config

    @property
    def backend(self) -> str:
        return "onnx-int8"

    def encode_batch(self, sequences: Sequence[str]) -> EncodedBatch:
        config = self.config
        with _session_lock:
            session = _load_session(config)
        offsets = compute_offsets([len(sequence) for sequence in sequences])
        hidden_states = np.empty((offsets[-1], config.channel_count), np.float32)
        attention_means = np.zeros((len(sequences), len(config.attention_layers), config.hidden_size), np.float32)
        for index, sequence in enumerate(sequences):
            chain_states = hidden_states[offsets[index] : offsets[index + 1]]
            for window in iter_windows(len(sequence)):
                tokens = tokenize_sequence(sequence[window.context]).astype(np.int64)
                window_states, attention = session.run(["states", "attention"], {"tokens": tokens[None]})
                chain_states[window.output] = window_states[0, window.output_tokens]
                attention_means[index] += attention[0, window.output_tokens].sum(axis=0).reshape(-1, config.hidden_size)
            attention_means[index] /= len(sequence)
        return EncodedBatch(offsets, hidden_states, attention_means)


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off. No other function may import it.

    Returns
    -------
    module
        ``onnxruntime``.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read during the import, which otherwise writes a device id
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows builds ignore the variable
    return onnxruntime


@cache
def _load_session(config: Esm2Config) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would cache an allocation plan for every sequence length
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(get_onnx_model_path(config), options, ["CPUExecutionProvider"])
