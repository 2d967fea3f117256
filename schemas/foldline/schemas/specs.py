"""The base class of the TOML tables that users write (recipes, profiles, jobs), and their error messages."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from foldline.schemas.errors import InputError, NotFoundError

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""One name, or a list of them."""


class Spec(BaseModel):
    """An immutable pydantic model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, data: Mapping[str, Any], source: str = "") -> Self:
        """Validate plain data.

        Parameters
        ----------
        data : mapping
            The table.
        source : str, optional
            Its file, for error messages.

        Raises
        ------
        InputError
            Naming the first invalid key.
        """
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(_describe_error(error.errors()[0]), source=source) from None

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        """Pydantic's error for an unknown key does not list the valid ones."""
        if isinstance(data, Mapping) and cls.model_config["extra"] == "forbid":
            for key in data:
                if key not in cls.model_fields:
                    raise PydanticCustomError("unknown_key", "", {"key": key, "valid_keys": list(cls.model_fields)})
        return data


def _describe_error(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    value = error["input"]
    path = [str(part + 1) if isinstance(part, int) else part for part in error["loc"] if "[" not in str(part)]
    if path and path[-1].isdecimal() and not isinstance(value, Mapping):
        path.pop()  # the message shows the item's value, so its index is redundant
    match error["type"]:
        case "unknown_key":
            key, *valid_keys = (".".join([*path, str(name)]) for name in (context["key"], *context["valid_keys"]))
            return str(NotFoundError.from_choices("key", key, valid_keys))
        case "missing":
            cause = "this key is required"
        case "value_error":
            cause = str(context["error"])
        case "string_pattern_mismatch":
            cause = f"{value!r} is not of the form {context['pattern']}"
        case "union_tag_not_found":
            cause = f"the key {context['discriminator']} is required"
        case "union_tag_invalid":
            cause = f"{context['tag']!r} is not one of {context['expected_tags']}"
        case _:
            cause = f"{error['msg'].replace('Input should', 'should')}, not {value!r:.80}"
    return f"{'.'.join(path)}: {cause}" if path else cause
