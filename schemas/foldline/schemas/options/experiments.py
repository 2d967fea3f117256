"""The options of ``experiment``."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.base import Options, declare_argument, declare_option


class ExperimentOptions(Options):
    """Which sweep or ablation to run, on which datasets, and with which settings replaced."""

    experiment: Any = declare_argument(
        "A built-in experiment or a TOML file; from Python, also a mapping. Without it, the command lists the built-in "
        "experiments.",
        None,
        metavar="[NAME|FILE]",
    )
    datasets: Sequence[str] = declare_argument("The datasets to run it on.", (), multiple=True, metavar="[DATASET]...")
    target: str | None = declare_option("The label to predict. Default: the experiment's.", metavar="COLUMN")
    cv: int | str | None = declare_option(
        "The validation protocol. Default: the experiment's.", value_types=(int, str), metavar="jackknife|K|split"
    )
    as_published: bool = declare_option("Rank and tune on all the data. The result is optimistic.", False)
    settings: Sequence[Any] = declare_option(
        "Replace a fixed setting, such as estimator.C=4 or groups=homology. May be repeated; from Python, also a "
        "mapping.",
        multiple=True,
        flags=("--set",),
        metavar="KEY=VALUE",
    )
    exclude: Sequence[str] = declare_option("Leave out a class. May be repeated.", multiple=True, metavar="CLASS")

    def merge_settings(self) -> dict[str, Any]:
        """Return ``cv``, ``as_published`` and ``settings`` as one mapping.

        Examples
        --------
        >>> ExperimentOptions(cv=3, settings=["estimator.C=4", "scaling=none"]).merge_settings()
        {'cv': 3, 'estimator.C': 4, 'scaling': 'none'}
        """
        merged: dict[str, Any] = {}
        if self.cv is not None:
            merged["cv"] = self.cv
        if self.as_published:
            merged["as_published"] = True
        for setting in self.settings:
            merged.update(setting if isinstance(setting, Mapping) else _parse_setting(str(setting)))
        return merged


def _parse_setting(text: str) -> dict[str, Any]:
    """Parse ``KEY=VALUE``. The value is TOML, except that a string needs no quotes."""
    key, separator, value = map(str.strip, text.partition("="))
    if not separator:
        raise InputError(f"a setting must have the form KEY=VALUE, not {text!r}")
    try:
        return {key: tomllib.loads(f"value = {value}")["value"]}
    except tomllib.TOMLDecodeError:
        return {key: value}
