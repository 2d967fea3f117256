"""The options of ``cluster``, ``split`` and ``search``."""

from collections.abc import Sequence
from typing import Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option

DEFAULT_IDENTITY = 0.4
MIN_IDENTITY = 0.2
MAX_HITS = 1000
PART_NAMES = {2: ("train", "test"), 3: ("train", "validation", "test")}
"""The values of the label ``split``, by the number of fractions."""

_DATASET_HELP = "NAME, or NAME@VERSION for an old version."
_IDENTITY_HELP = f"The minimum sequence identity of homologs, from {MIN_IDENTITY} to 1."
_OUTPUT_HELP = "Write the table here: .tsv, .csv, .jsonl or .parquet."


def validate_identity(identity: float) -> None:
    """Raise ``InputError`` unless ``identity`` is from ``MIN_IDENTITY`` to 1."""
    if not MIN_IDENTITY <= identity <= 1:
        raise InputError(f"`identity` must be from {MIN_IDENTITY} to 1, not {identity:g}", hint="40% is 0.4")


class ClusterOptions(Options):
    """Which dataset to cluster, and where to write the result."""

    dataset: str = declare_argument(_DATASET_HELP, metavar="DATASET")
    identity: float = declare_option(_IDENTITY_HELP, DEFAULT_IDENTITY, metavar="FRACTION")
    output: str | None = declare_option(_OUTPUT_HELP, files="output", flags=("--output", "-o"), metavar="FILE")
    representatives: str | None = declare_option(
        "Write the longest protein of each cluster to this FASTA file.", files="output", metavar="FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_identity(self.identity)


class SplitOptions(Options):
    """How to divide a dataset into parts that share no homologs."""

    dataset: str = declare_argument("The dataset's name.", metavar="DATASET")
    fractions: Sequence[float | str] = declare_option(
        "The fractions of train,validation,test or of train,test. They must sum to 1.",
        ("0.8,0.1,0.1",),
        value_types=(float, str),
        multiple=True,
        metavar="LIST",
    )
    identity: float = declare_option(_IDENTITY_HELP, DEFAULT_IDENTITY, metavar="FRACTION")
    target: str | None = declare_option(
        "The label to stratify by. Default: the dataset's only label, if it has exactly one.", metavar="COLUMN"
    )
    task: str | None = declare_option(
        "How to read the target, as for evaluate. Default: inferred from its values.", metavar="TASK"
    )
    seed: int = declare_option("The seed that orders clusters of equal size.", 0, minimum=0, metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_identity(self.identity)
        self.parse_fractions()

    def parse_fractions(self) -> dict[str, float]:
        """Return the fraction of each part, by its name. A part whose fraction is 0 is omitted."""
        text = ",".join(map(str, self.fractions))
        try:
            values = [float(item) for item in text.split(",")]
        except ValueError:
            values = []
        is_valid = len(values) in PART_NAMES and all(0 <= value < 1 for value in values)
        if not is_valid or abs(sum(values) - 1) > 0.011:
            cause = f"`fractions` must be two or three numbers below 1 that sum to 1, not {text:.80}"
            raise InputError(cause, hint="an example is 0.8,0.1,0.1")
        parts = zip(PART_NAMES[len(values)], values, strict=True)
        return {name: value / sum(values) for name, value in parts if value > 0}


class SearchOptions(Options):
    """What to search for, where, and where to write the hits."""

    sources: Sequence[Any] = declare_argument(
        "The queries: sequence files, - for standard input, or one dataset. From Python, also mappings from id to "
        "sequence and DataFrames.",
        multiple=True,
        files="input",
        metavar="FILE|DATASET",
    )
    within: str = declare_option(
        "What to search: a dataset, or the reference domains of scope or cath.",
        REQUIRED,
        flags=("--in", "--within"),
        metavar="DATASET|scope|cath",
    )
    top: int = declare_option("The number of hits per query.", 10, minimum=1, maximum=MAX_HITS, metavar="K")
    model: str = declare_option(
        "The built-in model that finds and embeds the domains.", "default", choices=("default", "fast")
    )
    output: str | None = declare_option(_OUTPUT_HELP, files="output", flags=("--output", "-o"), metavar="FILE")
