"""The options of ``schedule add``. Those of reading and training are the ones of ``ingest`` and ``train``."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option
from foldline.schemas.options.inputs import IngestOptions, InputOptions
from foldline.schemas.options.learning import TrainOptions

MAX_HOLDOUT = 0.5


def _reuse_option(model: type[Options], name: str, **changes: Any) -> Any:
    return declare_option(**asdict(model.get_declarations()[name]) | changes)


class ScheduleOptions(InputOptions):
    """When to read which sources again, and how to train and promote a model on them."""

    name: str = declare_argument("The schedule's name.", metavar="NAME")
    fasta: Sequence[str] = declare_argument(
        "The sequence files to read at each tick.", (), multiple=True, files="input", metavar="FILE..."
    )
    cron: str = declare_option("When it is due, such as '0 2 * * 1' or @daily.", REQUIRED, metavar="EXPRESSION")
    timezone: str = declare_option("The time zone of the cron expression, such as Europe/Paris.", "UTC", metavar="ZONE")
    labels: Sequence[str] = _reuse_option(IngestOptions, "labels")
    residue_labels: Sequence[str] = _reuse_option(IngestOptions, "residue_labels")
    dataset: str = declare_option("The dataset that mirrors the sources. Default: the schedule's name.", metavar="NAME")
    model: str = declare_option("The model to retrain. Default: the schedule's name.", metavar="NAME")
    target: str = _reuse_option(
        TrainOptions, "target", help="The label to predict.", default=REQUIRED, positional=False
    )
    task: str | None = _reuse_option(TrainOptions, "task")
    recipe: str = _reuse_option(TrainOptions, "recipe", help="A bundled recipe or a TOML file.")
    features: Sequence[str] = _reuse_option(TrainOptions, "features")
    metric: str | None = _reuse_option(TrainOptions, "metric")
    db: str | None = _reuse_option(TrainOptions, "db")
    identity: float = _reuse_option(TrainOptions, "identity", minimum=0.2, maximum=1)
    holdout: float = declare_option(
        "The fraction of proteins kept out of training, on which models are compared.", 0.2, maximum=MAX_HOLDOUT
    )
    min_judges: int = declare_option(
        "The minimum number of homology clusters in the holdout set for any promotion.", 10, minimum=1
    )
    replace: bool = declare_option("Replace a schedule of this name.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fasta:
            raise InputError("a schedule needs at least one sequence file")
        if self.holdout <= 0:
            raise InputError(f"`holdout` must be above 0, not {self.holdout:g}")
        object.__setattr__(self, "dataset", self.dataset or self.name)
        object.__setattr__(self, "model", self.model or self.name)

    def create_ingest_options(self) -> IngestOptions:
        """Return the options that make the dataset's newest version exactly what the sources hold."""
        values = {name: getattr(self, name, None) for name in IngestOptions.get_declarations()}
        return IngestOptions.parse(values | {"replace": True})

    def create_train_options(self, **overrides: Any) -> TrainOptions:
        """Return the options that train an unpromoted candidate, with ``overrides`` such as its ``dataset``."""
        values = {name: getattr(self, name, None) for name in TrainOptions.get_declarations()}
        return TrainOptions.parse(values | {"name": self.model, "promote": False} | overrides)
