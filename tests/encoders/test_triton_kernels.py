"""The fused kernels, run by Triton's interpreter on the CPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

INTERPRETER_SCRIPT = """
import numpy as np
import torch

from foldline.encoders.esm2 import triton_kernels
from foldline.encoders.esm2.architecture import ROTARY_FREQUENCIES_KEY
from foldline.encoders.esm2.config import ESM2_CONFIGS, HEAD_COUNT
from foldline.encoders.esm2.packing import pack_sequences
from foldline.encoders.esm2.torch_operations import DeviceWeights, TorchOperations

generator = np.random.default_rng(0)
(packed,) = pack_sequences(["MKVLAW", "G", "DEHH"], 100)
for config in ESM2_CONFIGS.values():
    width = config.hidden_size
    shapes = {
        "esm.embeddings.word_embeddings.weight": (33, width),
        "esm.encoder.norm.weight": width,
        "esm.encoder.norm.bias": width,
        ROTARY_FREQUENCIES_KEY: width // HEAD_COUNT // 2,
    }
    weights = DeviceWeights({name: generator.random(shape, np.float32) for name, shape in shapes.items()}, "cpu", None)
    operations = TorchOperations(weights, packed)
    residual, update = torch.randn(2, len(packed.tokens), width)
    projections = torch.randn(len(packed.tokens), 3 * width)
    results = []
    for weights.fused_kernels in (None, triton_kernels):
        total, normalized = operations.add_and_normalize(residual, update, "esm.encoder.norm")
        results.append([total, normalized, operations.apply_attention(projections.clone())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
"""


def test_the_fused_kernels_equal_the_unfused_operations(require_dependency):
    require_dependency(find_spec("triton"), "Triton")
    subprocess.run([sys.executable, "-c", INTERPRETER_SCRIPT], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)
