import re

from tests.features import manual


def test_the_page_is_current():
    assert manual.PAGE.read_text("utf-8") == manual.render_page(), "run `python -m tests.features.manual`"


def test_its_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", manual.PAGE.read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out == "['all-alpha'] ['aac_A' 'aac_C']\n"
