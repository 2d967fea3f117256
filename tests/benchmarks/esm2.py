"""ESM-2 on the CPU: its speed beside transformers, and how closely each back end agrees with float32.

python -m tests.benchmarks.esm2 [speed] [agreement]
"""

import sys
import tempfile

import numpy as np
import torch
from safetensors.numpy import load_file
from transformers import EsmModel

from foldline.encoders.esm2.config import ESM2_CONFIGS
from foldline.encoders.esm2.onnx_backend import OnnxEsm2Encoder
from foldline.encoders.esm2.tokenizer import tokenize_sequence
from foldline.encoders.esm2.torch_model import TorchEsm2Model
from foldline.encoders.esm2.weights import get_safetensors_path
from foldline.platform import Workspace
from foldline.schemas.proteins import split_into_batches
from tests.benchmarks.gpu import PAD_TOKEN, read_sequences
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table
from tests.encoders.reference import compute_cosines, create_transformers_model, encode_with_transformers

CONFIG = ESM2_CONFIGS["150M"]
SAMPLE_SIZE = 48
AGREEMENT_SAMPLE_SIZE = 8


def embed_with_transformers(model, sequences, batch_residues):
    """Compute the ``esm2`` family's vectors in length-sorted batches."""
    attention_outputs = []
    hooks = [
        model.encoder.layer[layer - 1].attention.output.register_forward_pre_hook(
            lambda _, inputs: attention_outputs.append(inputs[0])
        )
        for layer in CONFIG.attention_layers
    ]
    sorted_sequences = sorted(sequences, key=len)
    vectors = {}
    for rows in split_into_batches(np.array([len(sequence) for sequence in sorted_sequences]), batch_residues):
        tokens = [torch.tensor(tokenize_sequence(sequence), dtype=torch.int64) for sequence in sorted_sequences[rows]]
        padded = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=PAD_TOKEN)
        attention_outputs.clear()
        with torch.inference_mode():
            layer_outputs = model(padded, attention_mask=padded != PAD_TOKEN, output_hidden_states=True).hidden_states
        outputs = torch.cat([*(layer_outputs[layer] for layer in CONFIG.output_layers), *attention_outputs], dim=2)
        for sequence, output in zip(sorted_sequences[rows], outputs, strict=True):
            vectors[sequence] = output[1 : 1 + len(sequence)].float().mean(dim=0).numpy()
    for hook in hooks:
        hook.remove()
    return np.array([vectors[sequence] for sequence in sequences])


def time_transformers(model, sequences, batch_residues):
    embed_with_transformers(model, sequences[:1], 1)
    return measure_seconds(lambda: embed_with_transformers(model, sequences, batch_residues))


def time_extraction(sequences):
    with tempfile.TemporaryDirectory() as directory, Workspace(directory, device="cpu", progress=False) as workspace:
        workspace.ingest("warm-up", {"p": "MKV"})
        workspace.extract("warm-up", "esm2")  # loads the model, which is not timed for the peer either
        workspace.ingest("sample", {f"p{index}": sequence for index, sequence in enumerate(sequences)})
        seconds, _ = measure_seconds(lambda: workspace.extract("sample", "esm2"))
        return seconds, workspace.read_features("sample", "esm2").iloc[:, 1:].to_numpy()


def measure_speed():
    all_sequences = read_sequences(DATA / "class/25pdb.fasta")
    indices = np.random.default_rng(0).choice(len(all_sequences), SAMPLE_SIZE, replace=False)
    sequences = [all_sequences[index] for index in indices]
    model = EsmModel.from_pretrained(f"facebook/{CONFIG.repository}", add_pooling_layer=False).eval()
    reference_seconds, reference_vectors = time_transformers(model, sequences, 1)

    def format_row(name, seconds, vectors):
        cosines = compute_cosines(vectors, reference_vectors)
        return name, sum(map(len, sequences)) / seconds, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"

    yield format_row("transformers, float32, one at a time", reference_seconds, reference_vectors)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # otherwise bfloat16 is emulated
        model.to(torch.bfloat16)
        for batch_residues in (500, 1500):
            name = f"transformers, bfloat16, sorted batches of {batch_residues} residues"
            yield format_row(name, *time_transformers(model, sequences, batch_residues))
    yield format_row("foldline `extract`, into a store", *time_extraction(sequences))


def measure_agreement():
    """Yield the minimum cosine of the ``esm2`` vector to transformers' float32, on short chains, where it is lowest."""
    sequences = [sequence for sequence in read_sequences(DATA / "class/25pdb.fasta") if 50 <= len(sequence) <= 70]
    sequences = sequences[:: len(sequences) // AGREEMENT_SAMPLE_SIZE][:AGREEMENT_SAMPLE_SIZE]
    for config in ESM2_CONFIGS.values():
        weights = load_file(get_safetensors_path(config))
        model = create_transformers_model(config, weights)
        outputs = [encode_with_transformers(model, config, sequence) for sequence in sequences]
        expected = np.array([np.append(states.mean(axis=0), attention) for states, attention in outputs])
        batches = [OnnxEsm2Encoder(config).encode_batch(sequences)]
        for dtype in (torch.bfloat16, torch.float32):
            batches.append(TorchEsm2Model(config, weights, "cpu", dtype).encode_batch(sequences))
        cells = []
        for batch in batches:
            vectors = np.hstack([batch.average_chains(), batch.get_attention_means().reshape(len(batch), -1)])
            cells.append(f"{compute_cosines(vectors, expected).min():.4f}")
        yield config.name, *cells


if __name__ == "__main__":
    parts = sys.argv[1:] or ["speed", "agreement"]
    if "speed" in parts:
        print_markdown_table(["ESM-2 150M", "Residues/s", "Mean cosine", "Minimum cosine"], measure_speed())
    if "agreement" in parts:
        print_markdown_table(["Size", "ONNX int8", "PyTorch bfloat16", "PyTorch float32"], measure_agreement())
