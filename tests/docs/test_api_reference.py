import inspect

from docstring_parser import DocstringStyle, parse

from foldline.platform import Workspace
from tests.docs.api_reference import PAGE, generate_page, list_members


def test_the_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == generate_page(), "run `python -m tests.docs.api_reference`"


def test_every_workspace_method_documents_its_parameters():
    for name, method in list_members(Workspace).items():
        if callable(method):
            entries = parse(inspect.getdoc(method), DocstringStyle.NUMPYDOC).params
            documented = {word.strip(" *") for entry in entries for word in entry.arg_name.split(",")}
            assert documented == set(inspect.signature(method).parameters) - {"self"}, name
