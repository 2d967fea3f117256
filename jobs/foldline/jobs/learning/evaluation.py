"""The ``evaluate`` job: test a recipe under a protocol, with every supervised step fitted inside the folds."""

import logging
import time

from foldline.jobs.learning.job import create_job, record_provenance
from foldline.jobs.learning.plans import create_plan
from foldline.jobs.learning.trainer_factory import create_trainer
from foldline.jobs.runner import Runner
from foldline.schemas.options.learning import EvaluateOptions
from foldline.storage.runs import Run
from foldline.storage.store import Store

logger = logging.getLogger("foldline")


def evaluate_recipe(store: Store, runner: Runner, options: EvaluateOptions) -> Run:
    """Cross-validate a recipe, or test it on held-out proteins.

    Parameters
    ----------
    store : Store
    runner : Runner
    options : EvaluateOptions

    Returns
    -------
    Run
        The run, not yet stored.
    """
    start_time = time.perf_counter()
    job = create_job(store, runner, options, options.test)
    trainer = create_trainer(job)
    assessment = trainer.cross_validate(create_plan(job))
    for note in assessment.info["notes"]:
        logger.warning(note)
    info = {"kind": "evaluate", **record_provenance(job, trainer.dataset, trainer.extractors), **assessment.info}
    if options.exclude:
        info["excluded"] = list(options.exclude)
    return Run({**info, "seconds": round(time.perf_counter() - start_time, 3)}, assessment.tables)
