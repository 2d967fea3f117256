"""Choose the trainer for a job."""

from foldline.jobs.learning.job import LearningJob
from foldline.jobs.learning.trainer import Trainer


def create_trainer(job: LearningJob) -> Trainer:
    """Return the trainer for the job's task."""
    if job.recipe.residues is not None:
        from foldline.jobs.learning.window_trainer import WindowSvmTrainer

        return WindowSvmTrainer(job)
    if job.task.per_residue:
        from foldline.jobs.learning.projection_trainer import ProjectionTrainer

        return ProjectionTrainer(job)
    from foldline.jobs.learning.protein_trainer import ProteinTrainer

    return ProteinTrainer(job)
