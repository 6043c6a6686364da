"""The templates, in which every value is escaped."""

from __future__ import annotations

import dataclasses
import re
from functools import cache

import jinja2
from markupsafe import Markup

from kernelwatch.reporting.text import shown

_CODE = re.compile(r"`([^`]+)`")


def prose(sentence: str) -> Markup:
    """What stands in backticks is set as code. All of it stays text."""
    html = Markup()
    for position, part in enumerate(_CODE.split(sentence)):
        is_code = position % 2 == 1
        html += Markup("<code>{}</code>").format(part) if is_code else part
    return html


def without_backticks(sentence: str) -> str:
    return _CODE.sub(r"\1", sentence)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelwatch.site"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(shown=shown, asdict=dataclasses.asdict)
    environment.filters.update(prose=prose, without_backticks=without_backticks)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, *, file: str, **values: object) -> str:
    return _environment().get_template(template).render(file=file, **values) + "\n"
