"""Generate ``docs/api.md`` from the public names' docstrings: ``python -m tests.docs.api_reference``."""

import inspect
import re
from pathlib import Path

from docstring_parser import DocstringStyle, parse

from foldline.encoders.encoder import Encoder
from foldline.jobs.learning.recipes import load_recipe
from foldline.jobs.predict.results import Predictions
from foldline.jobs.transformer import FeatureTransformer
from foldline.learn.motifs.estimator import MotifCounter
from foldline.learn.svm.estimators import SVMRFE, SVMClassifier
from foldline.learn.tasks.base import Task
from foldline.platform import FoldlineError, Workspace
from foldline.schemas.families import Family, Parameter
from foldline.schemas.kernels import kernel
from foldline.schemas.predictors import Predictor
from foldline.schemas.proteins import Proteins
from foldline.schemas.recipes import Recipe
from foldline.storage.runs import Run

PAGE = Path(__file__).parents[2] / "docs/api.md"
INTRODUCTION = """# Python API

Generated from the docstrings by `python -m tests.docs.api_reference`. The [tutorial](tutorial.md#from-python) has an
example. `foldline.platform.__version__` is the version.
"""
PUBLIC_NAMES = (
    *(Workspace, Predictions, Run, load_recipe, Recipe, FoldlineError),
    *(FeatureTransformer, SVMClassifier, SVMRFE, MotifCounter),
    *(Family, Parameter, Proteins, kernel, Predictor, Task, Encoder),
)
IMPORT_MODULES = {Workspace: "foldline.platform", FoldlineError: "foldline.platform"}


def convert_markup(text):
    """Convert inline reStructuredText to Markdown."""
    return re.sub(r":\w+:`~?", "`", text or "").replace("``", "`")


def format_cell(text):
    return " ".join(convert_markup(text).split()).replace("|", "\\|")


def format_signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = str(inspect.Signature(parameters)).replace("<factory>", "...")
    return name + re.sub(r"<[^>]* at 0x\w+>", "...", text)


def format_docstring(member):
    docstring = parse(inspect.getdoc(member), DocstringStyle.NUMPYDOC)
    separator = "\n\n" if docstring.blank_after_short_description else "\n"
    description = separator.join(filter(None, [docstring.short_description, docstring.long_description]))
    blocks = [convert_markup(description)]
    if docstring.params:
        rows = [f"| `{item.arg_name}` | {format_cell(item.description)} |" for item in docstring.params]
        blocks.append("\n".join(["| Name | Meaning |", "|---|---|", *rows]))
    for result in docstring.many_returns:
        verb = "Yields" if result.is_generator else "Returns"
        if result.description:
            blocks.append(f"{verb} `{result.type_name}`: {format_cell(result.description)}")
    return blocks


def list_members(cls):
    """The documented public methods and properties that foldline defines on a class, by name."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("foldline."):
            for name, member in vars(base).items():
                is_routine = inspect.isroutine(member) or isinstance(member, property)
                if is_routine and not name.startswith("_") and member.__doc__:
                    members[name] = getattr(cls, name)
    return members


def generate_page():
    blocks = [INTRODUCTION.rstrip()]
    for public_object in PUBLIC_NAMES:
        name = public_object.__name__
        module = IMPORT_MODULES.get(public_object, public_object.__module__)
        blocks += [f"## {name}", f"`from {module} import {name}`"]
        if public_object is Workspace or inspect.isfunction(public_object):
            blocks.append(f"`{format_signature(name, public_object)}`")
        blocks += format_docstring(public_object)
        if inspect.isclass(public_object):
            for member_name, member in list_members(public_object).items():
                blocks.append(f"### {name}.{member_name}")
                if callable(member):
                    blocks.append(f"`{format_signature(member_name, member)}`")
                blocks += format_docstring(member)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate_page(), "utf-8")
