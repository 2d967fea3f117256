"""The options that apply to every operation of a workspace."""

from foldline.schemas.options.base import Options, declare_option


class RuntimeOptions(Options):
    """The hardware that a workspace may use."""

    threads: int | None = declare_option(
        "The cores to use. Default: $OMP_NUM_THREADS, or all that this process may use.",
        value_types=(int,),
        minimum=1,
        metavar="N",
    )
    device: str = declare_option(
        "Where the language model runs; auto takes a GPU where PyTorch sees one.",
        "auto",
        choices=("auto", "cpu", "cuda"),
    )
