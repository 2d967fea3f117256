"""The options of ``predict``."""

from collections.abc import Sequence
from typing import Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import declare_argument, declare_option
from foldline.schemas.options.inputs import InputOptions


class PredictOptions(InputOptions):
    """What to predict, with which model, and where to write the result."""

    sources: Sequence[Any] = declare_argument(
        "Sequence files, - for standard input, or one dataset. From Python, also mappings from id to sequence and "
        "DataFrames.",
        (),
        multiple=True,
        files="input",
        metavar="FILE|DATASET",
    )
    sequences: Any = declare_option(
        "In place of sources: a sequence, a list or mapping of them, or FASTA text.", cli=None
    )
    model: str = declare_option(
        "A built-in model (default or fast), a trained model of the store, or a model file.",
        "default",
        metavar="NAME|FILE",
    )
    db: str | None = declare_option(
        "A sequence database to search for the profiles or GO terms that are not given.", metavar="DATABASE"
    )
    probabilities: bool = declare_option("Add a trained classifier's probability of every class.", False)
    output: Sequence[str] = declare_option(
        "Write here: .tsv, .csv, .jsonl, .parquet, .fasta or .ss8 (secondary structure), .gff3 (domains), .ss2, or a "
        ".zip or DIRECTORY/ of .ss2 files. May be repeated.",
        multiple=True,
        files="output",
        flags=("--output", "-o"),
        metavar="FILE",
    )
    format: str | None = declare_option("One of those formats, in place of the file extension.", metavar="EXTENSION")
    report: str | None = declare_option("Also write an HTML report.", files="output", metavar="FILE.html")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.sources) == (self.sequences is not None):
            raise InputError("name sequence files or a dataset, or give sequences, but not both")
