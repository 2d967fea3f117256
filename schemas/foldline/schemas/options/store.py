"""The options of ``extract``, ``export``, ``query``, ``store verify`` and ``store compact``."""

from collections.abc import Sequence
from typing import Any

from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option

_DATASET_HELP = "NAME, or NAME@VERSION for an old version."
_FEATURES_HELP = "Families, with parameters after colons: aac,cksaap:gap=3."
_FEATURES_ATTRIBUTES: dict[str, Any] = {
    "multiple": True,
    "positional": True,
    "flags": ("--features", "-f"),
    "metavar": "LIST",
}


class ExtractOptions(Options):
    """Which features of which dataset to compute."""

    dataset: str = declare_argument(_DATASET_HELP, metavar="DATASET")
    features: Sequence[Any] = declare_option(_FEATURES_HELP, REQUIRED, **_FEATURES_ATTRIBUTES)


class ExportOptions(Options):
    """Which proteins, labels and features to write, and where."""

    dataset: str = declare_argument(_DATASET_HELP, metavar="DATASET")
    features: Sequence[Any] = declare_option(
        f"{_FEATURES_HELP} Without any, the sequences are written.", **_FEATURES_ATTRIBUTES
    )
    output: str = declare_option(
        "Write here: .tsv, .csv, .jsonl or .parquet; .npz, .h5 or .libsvm for features; .fasta for sequences.",
        "-",
        positional=True,
        files="output",
        flags=("--output", "-o"),
        metavar="FILE",
    )
    labels: Sequence[str] = declare_option(
        "Also write this label. A table of sequences has all labels by default.",
        multiple=True,
        flags=("--label", "--target"),
        metavar="COLUMN",
    )
    where: str | None = declare_option(
        "Write only the proteins that satisfy this SQL condition, such as \"split = 'train'\".", metavar="SQL"
    )


class QueryOptions(Options):
    """A query, and the form of its result."""

    sql: str | None = declare_argument("One SELECT statement, in DuckDB's dialect.", None)
    parameters: Any = declare_option("A list of the values of its ? placeholders.", positional=True, cli=None)
    form: str = declare_option("The type of the result.", "pandas", choices=("pandas", "arrow", "dask"), cli=None)
    output: str | None = declare_option(
        "Stream the result to this file, in the format that the extension names.",
        files="output",
        flags=("--output", "-o"),
        metavar="FILE",
    )


class VerifyOptions(Options):
    """Whether to repair what a verification finds."""

    repair: bool = declare_option(
        "Restore damaged manifests, and drop damaged files that can be computed again.", False
    )


class CompactOptions(Options):
    """What a compaction may delete."""

    grace_hours: float = declare_option(
        "Keep files that were used this recently. Must exceed the age of every running job.", 24.0, minimum=0
    )
    purge: bool = declare_option(
        "Also delete, at once, the sequences, inputs, features and predictions that no dataset refers to, and the "
        "files of removed datasets, models and runs.",
        False,
    )
