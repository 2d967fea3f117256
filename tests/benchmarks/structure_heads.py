"""Train the small heads by which ``esm2-segments`` tells helices from strands, and score them.

python -m tests.benchmarks.structure_heads WORK OUTPUT.npz

They see no chain that shares 8-mers with a class or fold set, so those sets remain valid tests of the family. WORK
caches the embeddings. New weights change the family's values, and so need a new version of it.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from foldline.encoders.esm2.factory import create_esm2_encoder
from foldline.encoders.network import ResidualNetwork
from foldline.features.embeddings.esm2 import STRUCTURE_HEAD_SIZES
from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.jobs.train_builtin import encode_sequences
from foldline.learn.residue_metrics import compute_q3
from foldline.structure.quantization import quantize_network
from foldline.structure.residue_head import convert_logits, decode_secondary_structure
from foldline.structure.training.corpus import read_dssp_chains
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.residue_heads import fit_structure_head
from tests.benchmarks.timing import DATA, print_markdown_table

TEST_SETS = ("class/25pdb", "class/1189", "class/d640", "fold/dd", "fold/tg", "fold/edd")
CHAIN_COUNT = 2000
HOLDOUT_COUNT = 100
WIDTH = 32
EPOCH_COUNT = 4
KMER_LENGTH = 8
MAX_SHARED_KMERS = 2


def list_kmers(sequence):
    return [sequence[start : start + KMER_LENGTH] for start in range(len(sequence) - KMER_LENGTH + 1)]


def select_unrelated_chains(runner, chains):
    test_kmers = set()
    for name in TEST_SETS:
        for sequence in load_records(runner, DATA / f"{name}.fasta").proteins.sequences():
            test_kmers.update(list_kmers(sequence))
    return [chain for chain in chains if len(test_kmers.intersection(list_kmers(chain.sequence))) <= MAX_SHARED_KMERS]


def train_heads(runner, work_directory, output_path):
    chains = select_unrelated_chains(runner, read_dssp_chains(DATA, CHAIN_COUNT))
    holdout_chains = chains[:HOLDOUT_COUNT]
    training_chains = chains[HOLDOUT_COUNT:]
    arrays = {}
    for size in sorted(set(STRUCTURE_HEAD_SIZES.values())):
        cache = HiddenStateCache(work_directory / size, partial(encode_sequences, runner, create_esm2_encoder(size)))
        cache.directory.mkdir(parents=True, exist_ok=True)
        cache.add_sequences([chain.sequence for chain in chains], "chains")
        arrays.update(quantize_network(f"{size}.", fit_structure_head(cache, training_chains, WIDTH, EPOCH_COUNT)))
        head = ResidualNetwork.from_arrays(arrays, f"{size}.")
        logits = [cache.read_batch(chain.sequence).apply_network(head) for chain in holdout_chains]
        predicted = [decode_secondary_structure(convert_logits(chain_logits)).ss8 for chain_logits in logits]
        q3 = compute_q3([chain.states for chain in holdout_chains], predicted)
        yield size, len(training_chains), f"{100 * q3:.1f}"
    np.savez_compressed(output_path, **arrays)


if __name__ == "__main__":
    rows = train_heads(Runner(2), Path(sys.argv[1]), sys.argv[2])
    print_markdown_table(["ESM-2", "Training chains", "Q3 on held-out chains"], rows)
