"""Compare the built-in model's class and fold between the two back ends."""

import numpy as np
from threadpoolctl import threadpool_limits

from foldline.encoders.esm2.config import ESM2_CONFIGS
from foldline.encoders.esm2.torch_backend import TorchEsm2Encoder
from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.structure.predictor import BuiltinPredictor


class TorchPredictor(BuiltinPredictor):
    """The built-in model on the PyTorch back end, on the CPU."""

    @property
    def encoder(self):
        return TorchEsm2Encoder(ESM2_CONFIGS[self.encoder_size], "cpu")


def predict_class_and_fold(predictor, sequences):
    """Return each sequence's class and fold."""
    proteins = Proteins.from_sequences(sequences)
    rows = []
    for batch in split_into_batches(proteins.lengths, predictor.batch_residues):
        table = predictor.predict_batch(proteins.slice_rows(batch))
        rows += zip(*(table[name].to_pylist() for name in ("class", "fold")), strict=True)
    return np.array(rows, object)


def test_the_back_ends_agree_on_class_and_fold_for_99_percent_of_500_proteins(shared):
    records = (shared / "data/class/25pdb.fasta").read_text().split(">")[1:]
    all_sequences = ["".join(record.splitlines()[1:]) for record in records]
    sequences = [sequence for sequence in all_sequences if 50 <= len(sequence) <= 110][:500]
    with threadpool_limits(1):
        onnx_calls = predict_class_and_fold(BuiltinPredictor.from_name("fast"), sequences)
        torch_calls = predict_class_and_fold(TorchPredictor.from_name("fast"), sequences)
    assert len(set(onnx_calls[:, 1])) > 20
    assert (onnx_calls == torch_calls).all(axis=1).sum() >= 495
