"""The part of the ``Predictor`` interface that all trained models implement alike."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

from foldline.features import computation
from foldline.jobs.learning.models import Model
from foldline.learn.tasks.registry import get_task
from foldline.schemas.predictors import Predictor
from foldline.schemas.provenance import load_origin
from foldline.storage.models import pack_model


class TrainedPredictor(Predictor):
    """A predictor that applies a trained model. Subclasses supply the output columns and the prediction.

    The task and the extractors are resolved here, on the driver, so that workers need not have a user's registered.

    Parameters
    ----------
    model : Model
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.task = get_task(model.task_name)
        self.extractors = model.extractors
        self.device = "cpu"

    @property
    def reference(self) -> str:
        return self.model.reference

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    @property
    def description(self) -> str:
        return f"the model {self.reference}, trained on {self.model['dataset']} with the recipe {self.model['recipe']}"

    @property
    def required_inputs(self) -> Mapping[Any, Sequence[Any]]:
        kinds = sorted({extractor.family.input for extractor in self.extractors} - {"sequence"})
        return {kind: tuple(map(load_origin, self.model["origins"].get(kind, ()))) for kind in kinds}

    @property
    def uses_encoder(self) -> bool:
        return any(map(computation.uses_encoder, self.extractors))

    def to_device(self, device: str, core_count: int) -> Self:
        predictor = copy.copy(self)
        predictor.device = device
        return predictor

    @property
    def batch_residues(self) -> int:
        return computation.get_batch_residues(self.extractors, self.device)

    @property
    def resources(self) -> Mapping[str, float]:
        return computation.get_resources(self.extractors, self.device)

    def to_bytes(self) -> bytes:
        return pack_model(self.model.info, self.model.arrays)
