"""One options model gives the same names, defaults and validation to Python, the command line and TOML."""

import inspect
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from foldline.platform.cli.options import declare_command
from foldline.platform.operation import declare_operation
from foldline.schemas.errors import FoldlineError
from foldline.schemas.options.base import REQUIRED, Options, declare_argument, declare_option


class ExampleOptions(Options):
    dataset: str = declare_argument("The dataset.")
    files: tuple = declare_argument("Files to read.", (), multiple=True, files="input")
    name: str = declare_option("The name.", REQUIRED, metavar="NAME")
    cv: int | str | None = declare_option("Folds.", value_types=(int, str), choices=("jackknife",), minimum=2)
    identity: float = declare_option("Identity.", 0.4, minimum=0.2, maximum=1)
    top: tuple = declare_option("Sizes.", value_types=(int,), multiple=True)
    promote: bool = declare_option("Promote it.", True)
    skip_invalid: bool = declare_option("Skip invalid records.", False)
    output: str | None = declare_option("The output.", files="output", flags=("--output", "-o"))


class ExampleWorkspace:
    @declare_operation(ExampleOptions)
    def echo_options(self, options):
        """Return the options.

        Returns
        -------
        ExampleOptions
        """
        return options


def parse_command_line(text):
    app = typer.Typer()
    parsed = []

    @app.command()
    @declare_command(ExampleOptions)
    def example(workspace, options, as_json: bool = False):
        parsed.append(options)

    CliRunner().invoke(app, text, catch_exceptions=False)
    return parsed[0]


def test_python_the_command_line_and_plain_data_give_equal_options():
    expected = ExampleOptions(dataset="d", files=("a", "b"), name="n", cv=5, top=(3,), promote=False, output="o")
    method = ExampleWorkspace().echo_options
    assert method("d", "a", Path("b"), name="n", cv="5", top=3, promote=False, output=Path("o")) == expected
    assert method(expected) is expected
    assert parse_command_line("d a b --name n --cv 5 --top 3 --no-promote -o o") == expected
    assert ExampleOptions.parse(expected.to_dict()) == expected
    assert expected.list_paths("input") == ["a", "b"]
    assert expected.list_paths("output") == ["o"]


def test_defaults_are_the_same_everywhere():
    expected = ExampleOptions(dataset="d", name="n")
    assert parse_command_line("d --name n") == expected
    assert ExampleWorkspace().echo_options(dataset="d", name="n") == expected
    assert expected.to_dict() == {"dataset": "d", "name": "n"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"name": None}, "name is required"),
        ({"name": 3}, "name must be text, not 3"),
        ({"cv": 1}, "cv must be at least 2, not 1"),
        ({"cv": 2.5}, "cv must be an integer or one of jackknife, not 2.5"),
        ({"cv": "jacknife"}, "cv must be an integer or one of jackknife, not 'jacknife'"),
        ({"identity": 40}, "identity must be at most 1, not 40"),
        ({"identity": float("nan")}, "identity must be a number, not nan"),
        ({"identity": True}, "identity must be a number, not True"),
        ({"identity": [0.4]}, r"identity must be a number, not \[0.4\]"),
        ({"promote": "yes"}, "promote must be true or false, not 'yes'"),
        ({"identiti": 1}, "there is no key 'identiti'; did you mean 'identity'"),
    ],
)
def test_an_invalid_value_is_named(values, message):
    with pytest.raises(FoldlineError, match=message):
        ExampleOptions.parse({"dataset": "d", "name": "n", **values})


def test_a_method_documents_its_options():
    method = ExampleWorkspace().echo_options
    assert str(inspect.signature(method)).startswith("(dataset, *files, name, cv=None, identity=0.4,")
    assert "identity : float, default 0.4\n    Identity.\n" in method.__doc__
    assert method.__doc__.index("Parameters") < method.__doc__.index("Returns\n")
