"""The single declaration of a feature family, from which commands, docs, tables and transformers derive."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foldline.schemas.alphabets import InputKind
from foldline.schemas.arrays import Float32Array
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.proteins import Proteins

ParameterValue = int | float | str

TERMS_SETTING = "terms"
"""The setting that holds a family's vocabulary. Like every setting's name, it is hashed into stored feature keys."""

DECLARED_FAMILIES: dict[str, "Family"] = {}
"""The latest family of each name that this process has declared, so that a model can find a user's own."""


@dataclass(frozen=True)
class Parameter:
    """An option of a family.

    Parameters
    ----------
    default
        The default value, whose type is the parameter's.
    help
        A description, for the manual.
    choices
        The accepted values, if they are enumerated. Case is ignored.
    bounds
        The inclusive minimum and maximum of a number.
    """

    default: ParameterValue
    help: str
    choices: Sequence[ParameterValue] = ()
    bounds: tuple[float, float] | None = None

    def parse(self, name: str, value: ParameterValue) -> ParameterValue:
        """Convert and validate a value.

        Parameters
        ----------
        name
            The parameter's name, for error messages.
        value
            The value, or its text.

        Returns
        -------
        int, float or str
            The value in the type of ``default``.
        """
        value_type = type(self.default)
        try:
            converted = value_type(str(value))
        except ValueError:
            expected = "an integer" if value_type is int else "a number"
            raise InputError(f"{name} must be {expected}, not {value!r}") from None
        if self.choices:
            for choice in self.choices:
                if str(choice).lower() == str(converted).lower():
                    return choice
            raise InputError(f"{name} must be one of {', '.join(map(str, self.choices))}, not {value!r}")
        if self.bounds and not self.bounds[0] <= float(converted) <= self.bounds[1]:
            raise InputError(f"{name} must be from {self.bounds[0]:g} to {self.bounds[1]:g}, not {value}")
        return converted


@dataclass(frozen=True, eq=False)
class Family:
    """A kind of features. Its functions receive the settings as keyword arguments.

    Parameters
    ----------
    name
        The name that users type, in lower case with hyphens.
    version
        Increment it whenever the values change, so that stored values are recomputed.
    input
        The input that ``compute`` reads.
    summary
        One sentence, for ``foldline features``.
    reference
        The publication that defines the features.
    columns
        ``columns(**settings)`` returns the features' names, without the family's.
    compute
        ``compute(proteins, **settings)`` returns a row per protein that depends on that protein alone. It must be
        thread-safe.
    parameters
        The options by name. Their names are hashed into stored feature keys.
    batch_residues
        The residue limit of one task: lower for a slow family, so that finished work is committed often.
    per_residue
        Whether ``compute`` returns a row per residue.
    load
        ``load(**parameters)`` returns JSON settings that replace the parameters, such as the content of a file.
    vocabulary
        For columns that depend on the data: returns a batch's terms. Their sorted union is the setting ``terms``.
    """

    name: str
    version: int
    input: InputKind
    summary: str
    reference: str
    columns: Callable[..., Sequence[str]]
    compute: Callable[..., NDArray[Any]]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    batch_residues: int = 1_000_000
    per_residue: bool = False
    load: Callable[..., Mapping[str, Any]] | None = None
    vocabulary: Callable[[Proteins], Iterable[str]] | None = None

    def __post_init__(self) -> None:
        DECLARED_FAMILIES[self.name] = self

    def bind(self, **arguments: ParameterValue) -> "Extractor":
        """Fix the family's parameters.

        Parameters
        ----------
        **arguments
            Values for any of ``parameters``. The rest take their defaults.

        Returns
        -------
        Extractor
            The family with those settings.
        """
        values = {name: parameter.default for name, parameter in self.parameters.items()}
        spec = self.name
        for name in sorted(arguments):
            if not values:
                raise InputError(f"{self.name} takes no parameters, but got {name!r}")
            if name not in values:
                raise NotFoundError.from_choices(f"{self.name} parameter", name, values)
            values[name] = self.parameters[name].parse(f"{self.name}:{name}", arguments[name])
            if values[name] != self.parameters[name].default:
                spec += f":{name}={values[name]}"
        return Extractor(self, spec, self.load(**values) if self.load else values)


@dataclass(frozen=True, eq=False)
class Extractor:
    """A family with fixed settings. Name, version and settings determine its values, so a model can store them.

    Parameters
    ----------
    family
        The family.
    spec
        The extractor as a user writes it, such as ``cksaap:gap=3``.
    settings
        The keyword arguments of the family's functions, as JSON values.
    """

    family: Family
    spec: str
    settings: Mapping[str, Any]

    @cached_property
    def key(self) -> str:
        """The fingerprint that names this extractor's directory in the store."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return f"{self.family.name}-v{self.family.version}-{digest[:12]}"

    @cached_property
    def columns(self) -> list[str]:
        """The column names, prefixed with the family's name."""
        prefix = self.family.name.replace("-", "_")
        return [f"{prefix}_{name}" for name in self.family.columns(**self.settings)]

    def with_terms(self, terms: Iterable[str]) -> "Extractor":
        """Fix the vocabulary of a family whose columns depend on the data.

        Parameters
        ----------
        terms
            Results of ``family.vocabulary``, in any order and with any repeats.

        Returns
        -------
        Extractor
            A copy with the setting ``terms``.
        """
        return replace(self, settings={**self.settings, TERMS_SETTING: sorted(set(terms))})

    def compute(self, proteins: Proteins) -> Float32Array:
        """Compute the features.

        Parameters
        ----------
        proteins
            A batch with the family's input.

        Returns
        -------
        numpy.ndarray
            Proteins × columns, or residues × columns.
        """
        return self.validate_values(self.family.compute(proteins, **self.settings), proteins)

    def validate_values(self, values: ArrayLike, proteins: Proteins) -> Float32Array:
        """Check that a family's result has the declared shape and is finite.

        Parameters
        ----------
        values
            The result.
        proteins
            The batch from which it was computed.

        Returns
        -------
        numpy.ndarray
            ``values`` as float32.
        """
        matrix = np.asarray(values, np.float32)
        expected_shape = (len(proteins.residues) if self.family.per_residue else len(proteins), len(self.columns))
        if matrix.shape != expected_shape:
            raise FoldlineError(
                f"the extractor {self.spec} returned shape {matrix.shape}, but declares {expected_shape}"
            )
        if not np.isfinite(matrix).all():
            raise FoldlineError(f"the extractor {self.spec} returned values that are not finite")
        return matrix


def get_column_names(extractors: Sequence[Extractor]) -> list[str]:
    """List the columns of several extractors.

    Parameters
    ----------
    extractors
        The extractors, in the order of the matrix.

    Returns
    -------
    list of str
        Distinct names: the columns of a family that occurs twice end with its parameters.
    """
    family_counts = Counter(extractor.family.name for extractor in extractors)
    names = []
    for extractor in extractors:
        family_name = extractor.family.name
        suffix = extractor.spec.removeprefix(family_name) if family_counts[family_name] > 1 else ""
        names += [column + suffix for column in extractor.columns]
    return names
