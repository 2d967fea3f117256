"""The options of ``profile``."""

from collections.abc import Sequence

from foldline.schemas.options.base import Options, declare_argument, declare_option
from foldline.schemas.provenance import DEFAULT_EVALUE, DEFAULT_ITERATIONS, MAX_EVALUE, MAX_ITERATIONS, SEARCH_PROGRAMS


class ProfileOptions(Options):
    """Which inputs to make for a dataset, and how to search for them."""

    dataset: str = declare_argument("The dataset's name.", metavar="DATASET")
    db: str | None = declare_option(
        "The FASTA file, BLAST database or MMseqs2 database to search. A BLAST database may be in $BLASTDB.",
        positional=True,
        metavar="DATABASE",
    )
    program: str = declare_option(
        "The search program; auto selects the faster.", "auto", choices=("auto", *SEARCH_PROGRAMS)
    )
    evalue: float = declare_option("Include hits up to this E-value.", DEFAULT_EVALUE, maximum=MAX_EVALUE, metavar="E")
    iterations: int = declare_option(
        "The maximum number of search rounds.", DEFAULT_ITERATIONS, minimum=1, maximum=MAX_ITERATIONS, metavar="N"
    )
    make: Sequence[str] = declare_option(
        "Any of pssm, go and ss, separated by commas. ss needs no database.", ("pssm",), multiple=True, metavar="LIST"
    )
    replace: bool = declare_option("Also replace inputs that were ingested.", False)
