"""The templates, in which every value is escaped."""

from __future__ import annotations

from functools import cache

import jinja2

from kernelwatch.reporting import markup


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelwatch.site"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(prose=markup.to_html)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, *, file: str, **values: object) -> str:
    return _environment().get_template(template).render(file=file, **values) + "\n"
