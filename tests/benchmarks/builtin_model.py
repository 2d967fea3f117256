"""The built-in models' speed on one core, and the fraction of their time that is not the language model's.

python -m tests.benchmarks.builtin_model
"""

import time

from threadpoolctl import threadpool_limits

from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.structure.columns import build_table
from foldline.structure.predictor import BuiltinPredictor
from foldline.structure.training.datasets import read_secondary_structure
from foldline.structure.weights import ENCODER_SIZES
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table

CHAIN_COUNT = 32


def measure_model(name, sequences):
    predictor = BuiltinPredictor.from_name(name)
    loading_seconds, model = measure_seconds(predictor.load_model)
    predictor.predict_batch(Proteins.from_sequences(sequences[:1]))
    encoder_seconds = 0
    other_seconds = 0
    lengths = Proteins.from_sequences(sequences).lengths
    for rows in split_into_batches(lengths, predictor.batch_residues):
        start_time = time.perf_counter()
        batch = predictor.encoder.encode_batch(sequences[rows])
        encoded_time = time.perf_counter()
        build_table(model, model.predict(Proteins.from_sequences(sequences[rows]), batch))
        other_seconds += time.perf_counter() - encoded_time
        encoder_seconds += encoded_time - start_time
    total_seconds = encoder_seconds + other_seconds
    rates = [float(lengths.sum() / seconds) for seconds in (total_seconds, other_seconds)]
    return name, *rates, f"{other_seconds / total_seconds:.1%}", f"{loading_seconds:.2f}"


if __name__ == "__main__":
    chains = read_secondary_structure(DATA, "cb513")
    sample = [chain.sequence for chain in chains[:: len(chains) // CHAIN_COUNT][:CHAIN_COUNT]]
    with threadpool_limits(1):
        print_markdown_table(
            ["Model", "Residues/s", "Residues/s after the language model", "Time after it", "Loading, s"],
            (measure_model(name, sample) for name in ENCODER_SIZES),
        )
