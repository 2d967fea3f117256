"""Render a template as one HTML file that embeds its styles and scripts, and may load nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from foldline.schemas.version import VERSION

TABLE_SCRIPTS = ("elements.js", "table.js")
PREDICTION_SCRIPTS = (*TABLE_SCRIPTS, "tracks.js", "predictions.js")

_PACKAGE = "foldline.platform.reports"


class Tile(NamedTuple):
    """A headline value, for the macro ``render_tiles`` of ``components.html``."""

    title: str
    value: str
    remark: str = ""


class Panel(NamedTuple):
    """A plot with its download link, for the macro ``render_panels`` of ``components.html``."""

    name: str
    title: str
    svg: bytes
    caption: str
    is_wide: bool = False

    @property
    def url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def render_page(template: str, scripts: Sequence[str], *, allow_requests: bool = False, **context: Any) -> str:
    """Render a page whose Content Security Policy admits only the embedded script and style.

    Parameters
    ----------
    template
        A file in ``templates/`` that extends ``page.html``.
    scripts
        Files in ``static/``, in order.
    allow_requests
        Whether the page may send requests to its own server.
    **context
        The template's variables.

    Returns
    -------
    str
        The HTML.
    """
    style = _read_static_file("report.css")
    script = "\n".join(map(_read_static_file, scripts))
    policy = f"default-src 'none'; img-src data:; style-src {_hash_source(style)}; script-src {_hash_source(script)}"
    policy += "; base-uri 'none'; form-action 'none'"
    if allow_requests:
        policy += "; connect-src 'self'"
    page = _get_environment().get_template(template)
    return page.render(context, style=Markup(style), script=Markup(script), policy=policy, version=VERSION)


@cache
def _get_environment() -> Environment:
    loader = PackageLoader(_PACKAGE)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    return environment


@cache
def _read_static_file(name: str) -> str:
    return (files(_PACKAGE) / "static" / name).read_text("utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
