"""Declaration and validation of an operation's options.

The models are plain dataclasses, so that parsing a command line imports no third-party library.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from inspect import Parameter
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from foldline.schemas.errors import InputError, NotFoundError

REQUIRED: Any = Parameter.empty
"""The default of an option that has none."""

PathLike = str | os.PathLike[str]

_METADATA_KEY = "declaration"
_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """Everything that the command line, the Python API and job specs need to know of one option.

    Attributes
    ----------
    help : str
        One or two sentences, shown by ``--help`` and in the API reference.
    default : object
        The default value, or ``REQUIRED``.
    value_types : tuple of type
        The accepted scalar types. Text from the command line is converted to the first that fits. Other objects,
        such as a DataFrame, are passed through unchecked.
    multiple : bool
        The option takes any number of values and is stored as a tuple. A single value is accepted too.
    choices : sequence of str
        The accepted text values; empty accepts any.
    minimum, maximum : float or None
        Inclusive bounds of a numeric value.
    files : {"input", "output"} or None
        Whether the values name files that the operation reads or writes.
    positional : bool
        The Python API accepts it positionally; with ``multiple``, as ``*args``.
    cli : {"argument", "option"} or None
        Its form on the command line. None limits it to the Python API.
    flags : sequence of str
        Its command-line spellings. Default: the field's name, with hyphens.
    metavar : str or None
        The placeholder for its value in ``--help``.
    environment_variable : str or None
        A variable from which the command line reads it.
    """

    help: str
    default: Any = None
    value_types: tuple[type, ...] = (str,)
    multiple: bool = False
    choices: Sequence[str] = ()
    minimum: float | None = None
    maximum: float | None = None
    files: Literal["input", "output"] | None = None
    positional: bool = False
    cli: Literal["argument", "option"] | None = "option"
    flags: Sequence[str] = ()
    metavar: str | None = None
    environment_variable: str | None = None

    def validate(self, name: str, value: Any) -> Any:
        """Check and normalize the value of the option ``name``.

        Parameters
        ----------
        name : str
            The option's name, for error messages.
        value : object
            The value to check. None selects the default.

        Returns
        -------
        object
            The value, with paths as strings and multiple values as a tuple.
        """
        if value is None or value is REQUIRED:
            if self.default is REQUIRED:
                raise InputError(f"{name} is required")
            return self.default
        if not self.multiple:
            return self._validate_item(name, value)
        items = value if isinstance(value, list | tuple | range) else [value]
        return tuple(self._validate_item(name, item) for item in items)

    def _validate_item(self, name: str, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not isinstance(value, str | Real):
            if str in self.value_types and not self.choices:
                return value
            raise InputError(f"{name} must be {self._describe_types()}, not {value!r:.80}")
        converted = self._convert_scalar(name, value)
        if isinstance(converted, str):
            if self.choices and converted not in self.choices:
                raise InputError(f"{name} must be {self._describe_types()}, not {converted!r}")
            return converted
        if self.minimum is not None and converted < self.minimum:
            raise InputError(f"{name} must be at least {self.minimum:g}, not {converted:g}")
        if self.maximum is not None and converted > self.maximum:
            raise InputError(f"{name} must be at most {self.maximum:g}, not {converted:g}")
        return converted

    def _convert_scalar(self, name: str, value: Any) -> Any:
        for value_type in self.value_types:
            if value_type is bool or isinstance(value, bool):
                if type(value) is value_type:
                    return value
            elif value_type is str:
                if isinstance(value, str):
                    return value
            elif (number := _parse_number(value, value_type)) is not None:
                return number
        raise InputError(f"{name} must be {self._describe_types()}, not {value!r:.80}")

    def _describe_types(self) -> str:
        descriptions = [_TYPE_NAMES[value_type] for value_type in self.value_types]
        if self.choices:
            descriptions[self.value_types.index(str)] = f"one of {', '.join(self.choices)}"
        return " or ".join(descriptions)


def _parse_number(value: Any, number_type: type) -> Any:
    """Convert text or a number to a finite ``number_type``, or return None if that would change its value."""
    if number_type is int and not isinstance(value, str | Integral):
        return None
    try:
        number = number_type(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def declare_option(help: str, default: Any = None, **attributes: Any) -> Any:
    """Declare a field of an options model that is a keyword in Python and a ``--flag`` on the command line.

    Parameters
    ----------
    help : str
        The option's description.
    default : object, optional
        Its default value, or ``REQUIRED``. A bool, int or float also sets ``value_types``.
    **attributes
        Other attributes of :class:`Declaration`.

    Returns
    -------
    dataclasses.Field
    """
    if isinstance(default, bool | int | float):
        attributes.setdefault("value_types", (type(default),))
    if default is None and attributes.get("multiple"):
        default = ()
    declaration = Declaration(help=help, default=default, **attributes)
    return field(default=MISSING if default is REQUIRED else default, metadata={_METADATA_KEY: declaration})


def declare_argument(help: str, default: Any = REQUIRED, **attributes: Any) -> Any:
    """Declare a field that is positional both in Python and on the command line.

    Parameters
    ----------
    help : str
        The argument's description.
    default : object, optional
        Its default value. By default it is required.
    **attributes
        Other attributes of :class:`Declaration`.

    Returns
    -------
    dataclasses.Field
    """
    return declare_option(help, default, **{"positional": True, "cli": "argument", **attributes})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """Base of every options model. A subclass is an immutable, keyword-only dataclass, validated on creation.

    The methods that ``dataclass`` would compile for each subclass are written once here, to shorten start-up.

    Examples
    --------
    >>> class SplitOptions(Options):
    ...     dataset: str = declare_argument("The dataset to split.")
    ...     identity: float = declare_option("The identity of homologs.", 0.4, minimum=0.2, maximum=1)
    >>> SplitOptions.parse({"dataset": "demo", "identity": 2})
    Traceback (most recent call last):
    foldline.schemas.errors.InputError: identity must be at most 1, not 2
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, init=False, repr=False, eq=False, kw_only=True)

    def __init__(self, **values: Any) -> None:
        declarations = self.get_declarations()
        for name in values:
            if name not in declarations:
                raise NotFoundError.from_choices("key", name, declarations)
        for name, declaration in declarations.items():
            object.__setattr__(self, name, declaration.validate(name, values.get(name)))
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check the combination of options. Subclasses extend this."""

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to the option {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"

    @classmethod
    def get_declarations(cls) -> dict[str, Declaration]:
        """Return each option's declaration by name, in the order of the fields."""
        return {option.name: option.metadata[_METADATA_KEY] for option in fields(cls)}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build the options from plain data, such as a TOML table.

        Parameters
        ----------
        values : mapping
            Values by option name.

        Returns
        -------
        Options
            The validated options.
        """
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, in the form that :meth:`parse` reads."""
        values = {}
        for name, declaration in self.get_declarations().items():
            value = getattr(self, name)
            if type(value) is not type(declaration.default) or value != declaration.default:
                values[name] = list(value) if declaration.multiple else value
        return values

    def list_paths(self, role: Literal["input", "output"]) -> list[str]:
        """Return the paths and URLs that the operation reads or writes.

        Parameters
        ----------
        role : {"input", "output"}
            Which files to list.

        Returns
        -------
        list of str
        """
        paths: list[str] = []
        for name, declaration in self.get_declarations().items():
            if declaration.files == role:
                value = getattr(self, name)
                items = value if declaration.multiple else [value]
                paths.extend(item for item in items if isinstance(item, str))
        return paths
