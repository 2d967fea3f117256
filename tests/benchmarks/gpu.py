"""ESM-2 on a CUDA GPU beside transformers, and the whole of ``predict`` beside its encoder.

    python -m tests.benchmarks.gpu PROTEOME.fasta [agreement] [embedding] [predict] [--random-weights]

``--random-weights`` times 150M and 650M without downloading them; the agreement of 8M always uses its real weights.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from foldline.encoders.devices import TASKS_PER_GPU
from foldline.encoders.esm2 import torch_model
from foldline.encoders.esm2.architecture import ROTARY_FREQUENCIES_KEY
from foldline.encoders.esm2.config import ESM2_CONFIGS, HEAD_COUNT
from foldline.encoders.esm2.factory import create_esm2_encoder
from foldline.encoders.esm2.tokenizer import WINDOW_RESIDUES, tokenize_sequence
from foldline.encoders.esm2.weights import get_safetensors_path
from foldline.features.computation import compute_features, get_batch_residues
from foldline.features.registry import parse_features
from foldline.schemas.proteins import Proteins, split_into_batches
from tests.benchmarks.timing import measure_seconds, print_markdown_table
from tests.encoders.reference import compute_cosines, create_transformers_model, encode_with_transformers

PEER_BATCH_RESIDUES = (16_000, 32_000, 64_000, 128_000)
PROTEOME_COPIES = 4
PAD_TOKEN = 1
REPEATS = 3


def read_sequences(path):
    records = ("\n" + Path(path).read_text()).split("\n>")[1:]
    return ["".join(record.splitlines()[1:]).rstrip("*") for record in records]


@cache
def load_weights(config, use_random_weights):
    if config.name == "8M" or not use_random_weights:
        return load_file(get_safetensors_path(config))
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = create_transformers_model(config)
    weights = {f"esm.{name}": tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
    head_size = config.hidden_size // HEAD_COUNT
    weights[ROTARY_FREQUENCIES_KEY] = 10_000 ** -(np.arange(0, head_size, 2, dtype=np.float32) / head_size)
    return weights


def load_peer(config, use_random_weights, dtype):
    with torch.device("cuda"):
        return create_transformers_model(config, load_weights(config, use_random_weights), dtype)


def measure_agreement(sequences, use_random_weights):
    sample = [sequence for sequence in sequences if 50 <= len(sequence) <= WINDOW_RESIDUES][:200]
    for size in ("8M", "150M", "650M"):
        config = ESM2_CONFIGS[size]
        peer = load_peer(config, use_random_weights, torch.float32)
        expected = [encode_with_transformers(peer, config, sequence) for sequence in sample]
        encoder = create_esm2_encoder(size, "cuda")
        batch = encoder.encode_batch(sample)
        residue_cosines = compute_cosines(batch.get_hidden_states(), np.vstack([states for states, _ in expected]))
        chain_means = batch.average_chains()
        chain_cosines = compute_cosines(chain_means, np.array([states.mean(axis=0) for states, _ in expected]))
        attention_cosines = compute_cosines(batch.get_attention_means(), np.array([means for _, means in expected]))
        unbatched_means = np.vstack([encoder.encode_batch([sequence]).average_chains() for sequence in sample[:50]])
        batch_cosines = compute_cosines(chain_means[:50], unbatched_means)
        all_cosines = (chain_cosines, attention_cosines, residue_cosines, batch_cosines)
        yield size, encoder.backend, *(f"{cosines.min():.5f}" for cosines in all_cosines)


def time_transformers(model, sequences, batch_residues):
    """Time the last layer's mean over length-sorted batches. Sorting, tokenizing and padding are not timed."""
    sorted_sequences = sorted(sequences, key=len)
    batches = []
    for rows in split_into_batches(np.array([len(sequence) for sequence in sorted_sequences]), batch_residues):
        tokens = [torch.tensor(tokenize_sequence(sequence), dtype=torch.int64) for sequence in sorted_sequences[rows]]
        batches.append(torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=PAD_TOKEN).cuda())

    @torch.inference_mode()
    def embed_batches():
        means = []
        for tokens in batches:
            mask = tokens != PAD_TOKEN
            hidden_states = model(tokens, attention_mask=mask).last_hidden_state
            means.append((hidden_states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True))
        return torch.cat(means).cpu()

    return measure_seconds(embed_batches, repeats=2)[0]


def time_family(spec, sequences):
    """Time a family from strings to a host matrix, in input order, with the tasks of an extraction."""
    extractors = parse_features(spec)
    proteins = Proteins.from_sequences(sequences)
    batches = split_into_batches(proteins.lengths, get_batch_residues(extractors, "cuda"))

    def compute_batch(rows):
        return compute_features(extractors, proteins.slice_rows(rows), "cuda")

    with ThreadPoolExecutor(TASKS_PER_GPU) as pool:
        return measure_seconds(lambda: list(pool.map(compute_batch, batches)), REPEATS)[0]


def measure_embedding(sequences, use_random_weights):
    sequences = [sequence[:WINDOW_RESIDUES] for sequence in sequences]
    residue_count = sum(map(len, sequences))
    for size in ("150M", "650M"):
        peer = load_peer(ESM2_CONFIGS[size], use_random_weights, torch.bfloat16)
        peer_seconds, best_batch = min((time_transformers(peer, sequences, n), n) for n in PEER_BATCH_RESIDUES)
        seconds = time_family(f"esm2:{size}", sequences)
        segment_rate = residue_count / time_family(f"esm2-segments:{size}", sequences)
        peer_rate = residue_count / peer_seconds
        yield size, peer_rate, best_batch, residue_count / seconds, peer_seconds / seconds, segment_rate


def measure_prediction(sequences):
    from foldline.platform import Workspace

    # Each copy differs in its first residue, because identical sequences are predicted once.
    sequences = [letter + sequence[1:] for letter in "MAGS"[:PROTEOME_COPIES] for sequence in sequences]
    residue_count = sum(map(len, sequences))
    with tempfile.TemporaryDirectory() as name, Workspace(name, device="cuda", progress=False) as workspace:
        fasta = Path(name) / "proteins.fasta"
        fasta.write_text("".join(f">p{index}\n{sequence}\n" for index, sequence in enumerate(sequences)))
        for model, size in (("fast", "8M"), ("default", "150M")):
            workspace.predict(sequences=sequences[:500], model=model)
            seconds, _ = measure_seconds(
                lambda model=model: workspace.predict(fasta, model=model, output=Path(name) / "predictions.tsv")
            )
            encoder_seconds = time_family(f"esm2:{size}", sequences)
            yield model, residue_count / encoder_seconds, residue_count / seconds, f"{encoder_seconds / seconds:.0%}"


def share_weights_with_peer(use_random_weights):
    """Make the PyTorch back end load the weights that the peer gets."""
    torch_model._load_cached_model = cache(
        lambda config, device: torch_model.TorchEsm2Model(config, load_weights(config, use_random_weights), device)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fasta")
    parser.add_argument("parts", nargs="*", default=["agreement", "embedding", "predict"])
    parser.add_argument("--random-weights", action="store_true")
    options = parser.parse_args()
    share_weights_with_peer(options.random_weights)
    sequences = read_sequences(options.fasta)
    print(f"{torch.cuda.get_device_name()}: {len(sequences):,} proteins, {sum(map(len, sequences)):,} residues\n")
    if "agreement" in options.parts:
        header = ["Minimum cosine", "Back end", "Chain mean", "Attention mean", "Residue", "Batched and alone"]
        print_markdown_table(header, measure_agreement(sequences, options.random_weights))
    if "embedding" in options.parts:
        header = ["Residues/s", "transformers", "Its best batch", "`esm2`", "Ratio", "`esm2-segments`"]
        print_markdown_table(header, measure_embedding(sequences, options.random_weights))
    if "predict" in options.parts:
        print_markdown_table(["Residues/s", "Encoder", "`predict`", "Fraction"], measure_prediction(sequences))


if __name__ == "__main__":
    main()
