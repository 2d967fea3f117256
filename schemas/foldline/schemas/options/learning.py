"""The options of ``evaluate``, ``rank`` and ``train``."""

from collections.abc import Sequence
from typing import Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option

JACKKNIFE = "jackknife"
SPLIT = "split"
"""The protocol that uses a dataset's own split, and the default name of the label that holds it."""
DEFAULT_RECIPE = "default"
RANKING_METHODS = ("svm-rfe", "f-score")


class LearningOptions(Options):
    """The data, task and recipe of an operation that fits models."""

    dataset: Any = declare_argument("A dataset's NAME, or NAME@VERSION.", metavar="DATASET")
    target: str | None = declare_option(
        "The label to predict, if the dataset has several.", positional=True, metavar="COLUMN"
    )
    task: str | None = declare_option(
        "classification, regression, multilabel, residue-classification or residue-regression. "
        "Default: inferred from the label.",
        metavar="TASK",
    )
    recipe: Any = declare_option(
        "default, pssm-spine-s, pssp-rfe, fold-forest, ss-svm-rules or a TOML file. From Python, also a dict or a "
        "Recipe.",
        DEFAULT_RECIPE,
        metavar="NAME|FILE",
    )
    features: Sequence[Any] = declare_option(
        "Use these features instead of the recipe's or, after a +, with them.", multiple=True, metavar="FAMILIES"
    )
    estimator: Any = declare_option(
        "A scikit-learn-compatible estimator or Pipeline, in place of the recipe's estimator and grid.", cli=None
    )
    metric: str | None = declare_option(
        "What tuning optimises, such as accuracy, mcc, f1, spearman, rmse or a scikit-learn scorer name. "
        "Default: the task's.",
        metavar="NAME",
    )
    groups: str | None = declare_option(
        "Keep equal values of this label in one fold; or homology, or for a mutational scan variant or position.",
        metavar="COLUMN",
    )
    identity: float = declare_option("The sequence identity from which proteins are homologs.", 0.4)
    split_column: str | None = declare_option(
        "A label that marks each protein as train, validation or test.", metavar="COLUMN"
    )
    exclude: Sequence[str] = declare_option(
        "Leave out the proteins with this value of the target. May be repeated.", multiple=True, metavar="CLASS"
    )
    db: str | None = declare_option(
        "A sequence database to search for the profiles and GO terms that the features need.", metavar="DATABASE"
    )
    seed: int = declare_option(
        "The seed of the folds and of an estimator's random choices.", 0, minimum=0, maximum=2**32 - 1
    )


class ValidationOptions(LearningOptions):
    """How proteins are held out. The default is 10 folds that keep homologs together."""

    cv: int | str | None = declare_option(
        "A number of folds, jackknife, or split for the dataset's own. Default: 10 folds that keep homologs together.",
        value_types=(int, str),
        metavar="jackknife|K|split",
    )
    as_published: bool = declare_option("Rank and tune on all the data. This is optimistic.", False)
    report: str | None = declare_option("Also write an HTML report.", files="output", metavar="FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        cv = self.cv.lower() if isinstance(self.cv, str) else self.cv
        if cv not in (None, JACKKNIFE, SPLIT) and not (isinstance(cv, int) and cv >= 2):
            raise InputError(f"`cv` must be jackknife, split, or a number of folds from 2 up, not {self.cv!r}")
        if self.split_column is not None:
            if cv not in (None, SPLIT):
                raise InputError("`split_column` and `cv` are two protocols; give one")
            cv = SPLIT
        object.__setattr__(self, "cv", cv)


class EvaluateOptions(ValidationOptions):
    """Which recipe or model to test, and by which protocol."""

    repeats: int = declare_option("Repeat the cross-validation with new folds.", 1, minimum=1, maximum=1000)
    test: Any = declare_option("Test on another dataset.", metavar="DATASET")
    model: str | None = declare_option(
        "Score this built-in model, stored model or model file. Nothing is fitted.", metavar="NAME|FILE"
    )
    output: str | None = declare_option(
        "Write the held-out predictions here.", files="output", flags=("--output", "-o"), metavar="FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test is not None and self.cv is not None:
            raise InputError("`test` and `cv` or `split_column` are two protocols; give one")
        if self.repeats > 1 and (self.test is not None or isinstance(self.cv, str)):
            raise InputError("only k-fold protocols can be repeated")
        if self.model is not None:
            changed = self.to_dict()
            fitting_options = ["recipe", "features", "estimator", "test", "repeats", "as_published"]
            if self.cv != SPLIT:
                fitting_options.append("cv")
            conflicts = [name for name in fitting_options if name in changed]
            if conflicts:
                raise InputError(f"`model` scores a fitted model, so it cannot be combined with `{conflicts[0]}`")


class RankOptions(ValidationOptions):
    """Which features to rank, and by which method."""

    method: str | None = declare_option("The ranking method. Default: svm-rfe.", choices=RANKING_METHODS)
    step: float | None = declare_option(
        "The number of features that SVM-RFE drops in each round (default 1), or below 1 their fraction.",
        value_types=(float,),
    )
    top: Sequence[int] = declare_option(
        "The number of features that count as selected. Repeat it to name the numbers to sweep.",
        multiple=True,
        value_types=(int,),
        minimum=1,
        metavar="K",
    )
    against: str | None = declare_option("Test the overlap with the top of another ranking.", metavar="RUN|METHOD")
    output: str | None = declare_option(
        "Write the ranking here.", files="output", flags=("--output", "-o"), metavar="FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cv == JACKKNIFE:
            raise InputError("rank sweeps over folds, and has no jackknife", hint="set `cv=10`")


class TrainOptions(LearningOptions):
    """Which model to train, and how to measure it."""

    name: str = declare_option("Each training adds a version to this name.", REQUIRED, metavar="MODEL")
    folds: int | None = declare_option(
        "The number of folds for the model's metrics. Default: 5, or 3 where fits are slow; 0 measures nothing.",
        value_types=(int,),
        minimum=0,
    )
    all_rows: bool = declare_option("Also train on the proteins that the dataset's split marks as test.", False)
    promote: bool = declare_option("Make this version the current one.", True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds == 1:
            raise InputError("`folds` must be 0, or at least 2")
