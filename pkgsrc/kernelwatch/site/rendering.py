"""The templates, in which every value is escaped."""

from __future__ import annotations

import re
from functools import cache

import jinja2

from kernelwatch.reporting import markup

_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=([kMG]?B|[mµn]?s|cores)\b|× \d)|(?<=\d ×) ")


def _unbroken(text: str) -> str:
    """With no break of the line between a number and its unit."""
    return _BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", text)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelwatch.site"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(prose=markup.to_html, unbroken=_unbroken)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, *, file: str, **values: object) -> str:
    return _environment().get_template(template).render(file=file, **values) + "\n"
