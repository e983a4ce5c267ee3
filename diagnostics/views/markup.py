"""Jinja templates shared by the dashboard and the exports. Values are escaped in HTML templates."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template, select_autoescape

from diagnostics.formatting import strip_cli_flags


@cache
def load_template(name: str) -> Template:
    """Load the template `name` from views/templates. Rendering it raises on an undefined variable."""
    environment = Environment(
        loader=PackageLoader("diagnostics.views"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["stylesheet"] = load_stylesheet()
    environment.filters["strip_cli_flags"] = strip_cli_flags
    return environment.get_template(name)


def render_macro(name: str, *arguments: Any) -> str:
    """Call the macro `name` of parts.html with `arguments`, and return its HTML."""
    return str(getattr(load_template("parts.html").module, name)(*arguments))


@cache
def load_stylesheet() -> str:
    return (files("diagnostics.views") / "templates" / "style.css").read_text(encoding="utf-8")
