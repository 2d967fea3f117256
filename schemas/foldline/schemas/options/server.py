"""The options of ``serve``."""

from collections.abc import Sequence

from foldline.schemas.options.base import Options, declare_option


class ServeOptions(Options):
    """Where the server listens, which models it offers, and its limits."""

    host: str = declare_option(
        "The address to listen on. Any but loopback needs a token.", "127.0.0.1", metavar="ADDRESS"
    )
    port: int = declare_option("The port; 0 picks a free one.", 8000, minimum=0, maximum=65535, metavar="N")
    models: Sequence[str] = declare_option(
        "A model to offer; may be repeated. Default: the built-in and the stored ones.",
        multiple=True,
        flags=("--model",),
        metavar="NAME|FILE",
    )
    token: str | None = declare_option(
        "The secret that requests must present. Prefer the variable, since other users can see a command line.",
        environment_variable="FOLDLINE_TOKEN",
        metavar="SECRET",
    )
    allowed_hosts: Sequence[str] = declare_option(
        "The host name of a reverse proxy in front. Needs a token.",
        multiple=True,
        flags=("--allow-host",),
        metavar="NAME",
    )
    max_residues: int = declare_option("The maximum number of residues in a request.", 100_000, minimum=1, metavar="N")
    max_queue: int = declare_option("The maximum number of waiting requests.", 8, minimum=0, metavar="N")
