"""Turn a trained model into a ``Predictor``."""

from foldline.jobs.learning.models import Model
from foldline.jobs.learning.protein_predictor import ProteinPredictor
from foldline.learn.tasks.registry import get_task
from foldline.schemas.errors import InputError
from foldline.schemas.predictors import Predictor


def create_predictor(model: Model) -> Predictor:
    """Create the predictor for a model's task, which validates the model's arrays.

    Parameters
    ----------
    model : Model

    Returns
    -------
    Predictor

    Raises
    ------
    InputError
        If the model is damaged, or needs features that this foldline cannot compute.
    """
    task = get_task(model.task_name)
    try:
        if task.per_residue:
            from foldline.jobs.learning.residue_predictor import ResiduePredictor

            return ResiduePredictor(model)
        return ProteinPredictor(model)
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"the model {model.reference} is damaged: {error}") from None
