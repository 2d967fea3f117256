"""Turn a validation protocol into folds, and into the sentence that describes it."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from foldline.jobs.homology import cluster_dataset
from foldline.jobs.learning.groups import HOMOLOGY, VARIANT, Grouping
from foldline.jobs.learning.job import LearningJob
from foldline.jobs.learning.official_splits import read_official_split
from foldline.jobs.learning.variants import group_identical_sequences
from foldline.learn.splitters import Split, create_splits
from foldline.schemas.arrays import BoolArray, Int64Array
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.options.learning import JACKKNIFE, SPLIT

DEFAULT_FOLD_COUNT = 10

logger = logging.getLogger("foldline")


@dataclass(frozen=True, eq=False)
class CvFold:
    """One division of the rows into training and test proteins.

    Attributes
    ----------
    train, test : ndarray of int
        Sorted rows.
    repeat, number : int
        The fold's repeat, and its index within that.
    unrelated : ndarray of bool, optional
        Which test rows have no homolog in training, where the protocol does not ensure that for all.
    validation : ndarray of int
        The rows within ``train`` that an official split sets aside for tuning. Usually empty.
    """

    train: Int64Array
    test: Int64Array
    repeat: int = 0
    number: int = 0
    unrelated: BoolArray | None = None
    validation: Int64Array = field(default_factory=lambda: np.empty(0, np.int64))

    def create_inner_splits(self, strata: Int64Array, groups: Int64Array, count: int, seed: int) -> list[Split]:
        """Split ``train`` for tuning and calibration: at its validation rows if it has any, else in ``count`` folds."""
        if 0 < len(self.validation) < len(self.train):
            return [(np.setdiff1d(self.train, self.validation), self.validation)]
        return create_splits(self.train, strata, groups, count, seed)


@dataclass(frozen=True, eq=False)
class ValidationPlan:
    """The folds of a protocol, over the rows of a ``LearningJob``.

    Attributes
    ----------
    name : str
        A short name, such as ``grouped 10-fold``.
    description : str
        A sentence that says what is held out.
    folds : list of CvFold
    groups : ndarray of int
        The groups that inner folds keep whole.
    clusters : ndarray of int
        The clusters within which predictions are not independent.
    is_jackknife : bool
        Each test row is predicted from all other rows. A fold's ``train`` then serves only the supervised steps before
        the estimator, and tuning.
    """

    name: str
    description: str
    folds: list[CvFold]
    groups: Int64Array
    clusters: Int64Array
    is_jackknife: bool = False


def create_grouping(job: LearningJob) -> Grouping:
    """Return the grouping of the job's first dataset."""
    config = job.validation
    return Grouping(job.store, job.runner, job.datasets[0], config.groups, config.identity, job.is_mutational_scan)


def create_plan(job: LearningJob) -> ValidationPlan:
    """Create the folds that the job's validation options ask for.

    Parameters
    ----------
    job : LearningJob

    Returns
    -------
    ValidationPlan
    """
    config = job.validation
    grouping = create_grouping(job)
    row_count = len(job.datasets[0])
    if len(job.datasets) > 1:
        return _plan_test_dataset(job, grouping)
    if config.cv == SPLIT:
        return plan_holdout(grouping, _read_official_fold(job))
    fold_count = config.cv if isinstance(config.cv, int) else DEFAULT_FOLD_COUNT
    if config.cv is None or config.groups is not None:
        return plan_grouped_folds(job, grouping, row_count if config.cv == JACKKNIFE else fold_count)

    rows = np.arange(row_count)
    if config.cv == JACKKNIFE and not job.task.per_residue:
        description = "Jackknife: each protein is predicted from all the others, its homologs included."
        folds = _create_folds(job, rows, fold_count)
        return _mark_unrelated(ValidationPlan(JACKKNIFE, description, folds, rows, grouping.clusters, True), grouping)
    if config.cv == JACKKNIFE:
        fold_count = row_count
    if fold_count > row_count:
        raise InputError(f"{row_count:,} proteins cannot make {fold_count:,} folds", hint="try `cv=jackknife`")
    folds = _create_folds(job, rows, fold_count)
    name, description = _describe_folds(folds, config.repeats)
    description += ", with homologs free to fall in different folds."
    return _mark_unrelated(ValidationPlan(name, description, folds, rows, grouping.clusters), grouping)


def plan_grouped_folds(job: LearningJob, grouping: Grouping, fold_count: int) -> ValidationPlan:
    """Plan a cross-validation in at most ``fold_count`` folds that keep the groups of ``grouping`` whole."""
    groups = grouping.fold_groups
    if not groups.any():
        hint = "raise `identity`, or hold out by distinct sequence with `groups=variant`"
        if grouping.method == VARIANT:
            hint = "validation needs at least two different sequences"
        raise InputError(f"all proteins are one group of {grouping.description}, so none can be held out", hint=hint)
    folds = _create_folds(job, groups, fold_count)
    name, description = _describe_folds(folds, job.validation.repeats)
    description += f", with {grouping.description} kept in the same fold."
    if job.is_mutational_scan and grouping.method is not None:
        description = f"The proteins are variants of one sequence, held out by {grouping.method}. {description}"
    plan = ValidationPlan(f"grouped {name}", description, folds, groups, grouping.clusters)
    return plan if grouping.method == HOMOLOGY else _mark_unrelated(plan, grouping)


def plan_holdout(grouping: Grouping, fold: CvFold) -> ValidationPlan:
    """Plan the single ``fold`` of a dataset's own split."""
    description = f"The dataset's own split: trained on {len(fold.train):,} proteins and tested on {len(fold.test):,}."
    if len(fold.validation):
        description += f" The {len(fold.validation):,} validation proteins tune, and then join the training set."
    return _mark_unrelated(
        ValidationPlan(SPLIT, description, [fold], grouping.tuning_groups, grouping.clusters), grouping
    )


def _plan_test_dataset(job: LearningJob, grouping: Grouping) -> ValidationPlan:
    dataset, test_dataset = job.datasets
    unrelated = None
    if job.is_mutational_scan:
        test_clusters = group_identical_sequences(job.store.read_proteins(test_dataset))
    else:
        homology = cluster_dataset(job.store, job.runner, test_dataset, job.validation.identity, dataset)
        unrelated = ~homology.has_homolog()
        test_clusters = homology.get_cluster_ids()
    fold = CvFold(np.arange(len(dataset)), len(dataset) + np.arange(len(test_dataset)), unrelated=unrelated)
    groups = np.concatenate([grouping.tuning_groups, len(dataset) + test_clusters])
    tested = test_dataset.reference
    description = f"Trained on the {len(dataset):,} proteins of {dataset.reference} and tested on {tested}."
    return ValidationPlan(f"test on {tested}", description, [fold], groups, groups)


def _create_folds(job: LearningJob, groups: Int64Array, fold_count: int) -> list[CvFold]:
    strata = job.task.get_strata(job.target)
    folds = []
    for repeat in range(job.validation.repeats):
        splits = create_splits(np.arange(len(groups)), strata, groups, fold_count, [job.validation.seed, repeat])
        folds += [CvFold(train, test, repeat, number) for number, (train, test) in enumerate(splits)]
    if not folds:
        raise InputError(f"{job.datasets[0].name} has one labelled protein, so none can be held out")
    return folds


def _describe_folds(folds: list[CvFold], repeats: int) -> tuple[str, str]:
    """Return a cross-validation's name, and the start of its description."""
    name = f"{len(folds) // repeats}-fold"
    if repeats == 1:
        return name, f"Stratified {name} cross-validation"
    return f"{name} × {repeats}", f"Stratified {name} cross-validation, repeated {repeats} times"


def _mark_unrelated(plan: ValidationPlan, grouping: Grouping) -> ValidationPlan:
    """Mark the test rows without a homolog in training. A mutational scan has none."""
    if grouping.is_mutational_scan:
        return plan
    folds = []
    for fold in plan.folds:
        has_homolog = grouping.homology.has_homolog(None if plan.is_jackknife else fold.train)
        folds.append(replace(fold, unrelated=~has_homolog[fold.test]))
    return replace(plan, folds=folds)


def _read_official_fold(job: LearningJob) -> CvFold:
    column = job.validation.split_column or SPLIT
    split = read_official_split(job.datasets[0], column)
    if not len(split.train) or not len(split.test):
        raise InputError(f"the label {column} must have both train and test, but has {format_names(split.values)}")
    train = np.union1d(split.train, split.validation)
    unassigned_count = len(job.datasets[0]) - len(train) - len(split.test)
    if unassigned_count:
        logger.warning("%d proteins are not marked train, validation or test, and are left out", unassigned_count)
    return CvFold(train, split.test, validation=split.validation)
