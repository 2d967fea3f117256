"""The published sizes of ESM-2 that foldline runs."""

from dataclasses import dataclass

from foldline.schemas.errors import NotFoundError

MAX_TOKENS = 1024
HEAD_COUNT = 20


@dataclass(frozen=True)
class Esm2Config:
    """The dimensions and the published weights of one model size.

    Parameters
    ----------
    name
        The parameter count, such as ``"150M"``.
    layer_count
        The number of transformer layers.
    hidden_size
        The width of each layer's output.
    revision
        The commit of the Hugging Face repository to download.
    sha256
        The checksum of that commit's ``model.safetensors``.
    """

    name: str
    layer_count: int
    hidden_size: int
    revision: str
    sha256: str

    @property
    def repository(self) -> str:
        """The name of the Hugging Face repository, without its owner."""
        return f"esm2_t{self.layer_count}_{self.name}_UR50D"

    @property
    def output_layers(self) -> tuple[int, ...]:
        """The layers, counted from 1, whose outputs are concatenated into the hidden states."""
        return self.layer_count // 2, 3 * self.layer_count // 4, self.layer_count - 1, self.layer_count

    @property
    def attention_layers(self) -> range:
        """The middle layers, counted from 1, whose attention outputs are the most informative about the fold."""
        return range(2 * self.layer_count // 5, 3 * self.layer_count // 5 + 1)

    @property
    def channel_count(self) -> int:
        """The number of columns of the hidden states."""
        return len(self.output_layers) * self.hidden_size


ESM2_CONFIGS = {
    config.name: config
    for config in (
        Esm2Config(
            name="8M",
            layer_count=6,
            hidden_size=320,
            revision="c731040fcd8d73dceaa04b0a8e6329b345b0f5df",
            sha256="24c5fa474c48f3b754b86efe752d5f189d2bcd88190fa2270fc92b2ef3034189",
        ),
        Esm2Config(
            name="35M",
            layer_count=12,
            hidden_size=480,
            revision="6fbf070e65b0b7291e7bbcd451118c216cff79d8",
            sha256="e35647818e0e064351d4531ed480d225a002567b4b2b93ad3a9246d753150fc0",
        ),
        Esm2Config(
            name="150M",
            layer_count=30,
            hidden_size=640,
            revision="a695f6045e2e32885fa60af20c13cb35398ce30c",
            sha256="c3f1da8aea53bddd32c246c86168c23b9fd72341fb9db9a94436f855f5053566",
        ),
        Esm2Config(
            name="650M",
            layer_count=33,
            hidden_size=1280,
            revision="08e4846e537177426273712802403f7ba8261b6c",
            sha256="a08adabb949fa67ad3c14b509d04fd60368b35007b0095e3358f81200c4f4db0",
        ),
    )
}


def get_esm2_config(name: str) -> Esm2Config:
    """Look up a model size.

    Parameters
    ----------
    name
        A key of ``ESM2_CONFIGS``, in any case.

    Returns
    -------
    Esm2Config
        The configuration.

    Examples
    --------
    >>> get_esm2_config("8m").output_layers
    (3, 4, 5, 6)
    """
    if name.upper() not in ESM2_CONFIGS:
        raise NotFoundError.from_choices("ESM-2 size", name, ESM2_CONFIGS)
    return ESM2_CONFIGS[name.upper()]
