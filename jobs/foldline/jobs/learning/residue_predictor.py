"""The ``Predictor`` of a trained model whose target has one value per residue."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from foldline.features.computation import compute_features
from foldline.features.sequence.windows import get_window_codes
from foldline.jobs.learning.models import Model
from foldline.jobs.learning.trained_predictor import TrainedPredictor
from foldline.learn.residues.model import ResidueModel
from foldline.learn.tasks.base import Prediction
from foldline.learn.tasks.residue import ResidueTask
from foldline.learn.windows.model import WindowSvmModel
from foldline.schemas.alphabets import SS3
from foldline.schemas.proteins import Proteins
from foldline.schemas.residue_recipes import WindowSvmParameters

WINDOW_BATCH_RESIDUES = 8192
MAX_BATCH_VALUES = 32_000_000
"""The maximum size of a batch's feature matrix, which has a row for each residue."""


class ResiduePredictor(TrainedPredictor):
    """Predicts a track for each protein, with the output columns that the model's task defines.

    Parameters
    ----------
    model
        A two-stage model, or the window SVMs of a recipe with a ``[residues]`` table.
    """

    task: ResidueTask

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.feature_count = sum(len(extractor.columns) for extractor in self.extractors)
        self.estimator: ResidueModel | WindowSvmModel
        window_table = model["recipe_spec"].get("residues")
        if window_table is None:
            self.classes: list[str] = model["classes"][model.target]
            if any(len(name) != 1 for name in self.classes):
                raise ValueError("the name of a per-residue class must be one character")
            self.estimator = ResidueModel.from_arrays(model.arrays, self.feature_count, len(self.classes))
        else:
            parameters = WindowSvmParameters.parse(window_table, f"the model {model.reference}")
            self.classes = list(SS3)
            self.estimator = WindowSvmModel.from_arrays(model.arrays, parameters.window, parameters.gamma)

    @cached_property
    def output_schema(self) -> pa.Schema:
        return pa.schema(self.task.get_output_fields(self.model.target, self.classes))

    @property
    def batch_residues(self) -> int:
        if isinstance(self.estimator, WindowSvmModel):
            return WINDOW_BATCH_RESIDUES
        return min(super().batch_residues, MAX_BATCH_VALUES // max(1, self.feature_count))

    def _predict_residues(self, proteins: Proteins) -> Prediction:
        """Return the prediction of every residue of ``proteins``, encoded as the task encodes its target."""
        if isinstance(self.estimator, WindowSvmModel):
            windows = get_window_codes(proteins, self.estimator.support_windows.shape[1])
            return self.estimator.convert_margins(self.estimator.compute_margins(windows))
        features = np.hstack(compute_features(self.extractors, proteins, self.device))
        return self.estimator.predict_residues(features, proteins)

    def predict_batch(self, proteins: Proteins) -> pa.Table:
        columns = self.task.format_prediction(self._predict_residues(proteins), self.classes, proteins.offsets)
        return pa.table(columns, schema=self.output_schema)
