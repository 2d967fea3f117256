"""The ``Predictor`` of a trained model whose target has one value per protein."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from foldline.features.computation import compute_features
from foldline.jobs.learning.models import Model
from foldline.jobs.learning.trained_predictor import TrainedPredictor
from foldline.learn.preprocessing import Samples
from foldline.learn.serialization import deserialize_estimators
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import Float32Array
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import Proteins


class ProteinPredictor(TrainedPredictor):
    """Predicts each of a model's targets, with the output columns that its task defines.

    Parameters
    ----------
    model : Model
    """

    task: ProteinTask

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.classes = {name: model["classes"][name] for name in model["targets"]}
        feature_count = sum(len(extractor.columns) for extractor in self.extractors)
        output_counts = [max(1, len(classes)) for classes in self.classes.values()]
        self.preprocessor, self.estimators = deserialize_estimators(
            model.arrays, model["steps"], feature_count, self.task.output_type, output_counts
        )

    @cached_property
    def output_schema(self) -> pa.Schema:
        fields = []
        for name, classes in self.classes.items():
            fields += self.task.get_output_fields(name, classes)
        return pa.schema(fields)

    @property
    def stored_extractors(self) -> Sequence[Extractor]:
        return self.extractors

    def predict_batch(self, proteins: Proteins) -> pa.Table:
        return self.predict_features(proteins, np.hstack(compute_features(self.extractors, proteins, self.device)))

    def predict_features(self, proteins: Proteins, features: Float32Array) -> pa.Table:
        matrix = self.preprocessor.transform(Samples(features, proteins))
        columns = []
        for classes, estimator in zip(self.classes.values(), self.estimators, strict=True):
            prediction = self.task.predict_from_scores(estimator.compute_scores(matrix), estimator.slope)
            columns += self.task.format_prediction(prediction, classes)
        return pa.table(columns, schema=self.output_schema)
