"""The options of ``train-builtin``."""

from collections.abc import Sequence

from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option

LIMIT_NAMES = (
    "scope",
    "cath",
    "single-domain",
    "multi-domain",
    "barrel",
    "helical",
    "signal",
    "soluble",
    "disorder",
    "decoys",
    "cb513",
    "ts115",
)
MIN_LIMIT = 2


class TrainBuiltinOptions(Options):
    """Which built-in model to train, on what, and where to write it."""

    data: str = declare_argument(
        "The directory with scop/, cath/, membrane/, secondary/ and tasks/chezod/.", files="input", metavar="DATA"
    )
    output: str = declare_option(
        "The directory in which MODEL.npz is written.",
        REQUIRED,
        positional=True,
        flags=("--output", "-o"),
        files="output",
        metavar="DIRECTORY",
    )
    work: str = declare_option(
        "The directory in which embeddings are cached: 5 kB per residue for the default model.",
        REQUIRED,
        metavar="DIRECTORY",
    )
    model: str = declare_option("The model to train.", "default", choices=("default", "fast"), metavar="NAME")
    limit: Sequence[str] = declare_option(
        f"Use at most COUNT sequences of a set: {', '.join(LIMIT_NAMES)}. scope counts the cross-validation's queries, "
        "and cath the embedded domains per superfamily. May be repeated.",
        multiple=True,
        metavar="SET=COUNT",
    )
    chains: int | None = declare_option(
        "Use only this many chains of the secondary-structure training set.", value_types=(int,), minimum=12
    )
    folds_only: bool = declare_option("Keep the shipped heads for secondary structure and domain boundaries.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parse_limits()

    def parse_limits(self) -> dict[str, int]:
        """Return the values of ``limit`` by the name of their set."""
        limits = {}
        for text in self.limit:
            name, _, count = str(text).partition("=")
            if name not in LIMIT_NAMES:
                raise NotFoundError.from_choices("set", name, LIMIT_NAMES)
            if not count.isdecimal() or int(count) < MIN_LIMIT:
                raise InputError(f"`limit` must be SET=COUNT with a count of at least {MIN_LIMIT}, not {text!r}")
            limits[name] = int(count)
        return limits
