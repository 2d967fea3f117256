"""The default model's own secondary structure, which predicted `ss` inputs must equal."""

import numpy as np

from foldline.structure.predictor import BuiltinPredictor


def predict_secondary_structure(proteins):
    table = BuiltinPredictor.from_name("default").predict_batch(proteins)
    return np.concatenate(table["ss3_probabilities"].to_pylist()).reshape(-1, 3)
