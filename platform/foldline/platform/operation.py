"""Derive a ``Workspace`` method's signature and parameter documentation from its options model."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from foldline.schemas.options.base import REQUIRED, Options

OptionsT = TypeVar("OptionsT", bound=Options)
ResultT = TypeVar("ResultT")

_RETURNS_HEADINGS = ("\n\nReturns\n-------", "\n\nYields\n------")


def declare_operation(
    model: type[OptionsT],
) -> Callable[[Callable[[Any, OptionsT], ResultT]], Callable[..., ResultT]]:
    """Turn ``method(self, options)`` into a method that takes the fields of ``model`` as its arguments.

    The method also accepts a ready instance of ``model`` as its only argument, which is how commands and job steps
    call it.

    Parameters
    ----------
    model : type of Options
        The operation's options model.

    Returns
    -------
    callable
        The decorator.
    """

    def decorate_method(method: Callable[[Any, OptionsT], ResultT]) -> Callable[..., ResultT]:
        signature = _build_signature(model)

        @wraps(method)
        def call_method(*arguments: Any, **keywords: Any) -> ResultT:
            if len(arguments) == 2 and isinstance(arguments[1], model) and not keywords:
                return method(arguments[0], arguments[1])
            values = signature.bind(*arguments, **keywords).arguments
            workspace = values.pop("self")
            return method(workspace, model(**values))

        call_method.__signature__ = signature  # type: ignore[attr-defined]
        call_method.options_model = model  # type: ignore[attr-defined]
        call_method.__doc__ = _insert_parameters(inspect.getdoc(method) or "", model)
        return call_method

    return decorate_method


def _build_signature(model: type[Options]) -> inspect.Signature:
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    for name, declaration in model.get_declarations().items():
        if not declaration.positional:
            parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declaration.default)
        elif declaration.multiple and declaration.cli == "argument":
            parameter = inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL)
        else:
            parameter = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=declaration.default)
        parameters.append(parameter)
    return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def _insert_parameters(docstring: str, model: type[Options]) -> str:
    """Add a numpydoc Parameters section to ``docstring``, before its Returns section."""
    declarations = model.get_declarations()
    lines = ["", "", "Parameters", "----------"]
    for name, declaration in sorted(declarations.items(), key=lambda item: not item[1].positional):
        description = " or ".join(value_type.__name__ for value_type in declaration.value_types)
        if declaration.multiple:
            description += ", or a list"
        if declaration.default in (None, ()):
            description += ", optional"
        elif declaration.default is not REQUIRED:
            description += f", default {declaration.default!r}"
        lines.append(f"{name} : {description}")
        lines.append(textwrap.indent(declaration.help, "    "))
    index = min(
        (docstring.find(heading) for heading in _RETURNS_HEADINGS if heading in docstring), default=len(docstring)
    )
    return docstring[:index] + "\n".join(lines) + docstring[index:]
