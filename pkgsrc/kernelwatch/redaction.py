"""Taking passwords and tokens out of text, before it is kept or shown."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

_HIDDEN = "***"
_VARIABLE = re.compile(r"\$(?:\w+|\{\w+\})")
# An address's user part, in which a password may hold an unquoted `/` or `@`, and its query.
_USER = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:\S*?[^/\s]*)(?=@)")
_QUERY = re.compile(r"(?<=[\w/]\?)[\w.%\[\]-]+=[^\s'\"<>]*")
_HEADER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PAT|AUTH)|_PWD)"
    r"(_|\d|$)",
    re.IGNORECASE,
)
_SHORTEST = 6  # a value such as `1` or `false` is a switch, and occurs in any text


def redacted(text: str) -> str:
    """Without addresses' user and query parts, and without the values of secret variables.

    A part that names only variables, as `$USER:$TOKEN` does, tells nothing and stays.
    """
    return without_credentials(_without_values(text)) if text else text


def without_credentials(text: str) -> str:
    """The part of `redacted` that changes only addresses, and so leaves a file's syntax whole."""

    text = _USER.sub(lambda part: _shown(part[0], part[0].strip(":").split(":", 1)[-1:]), text)
    text = _QUERY.sub(lambda part: _shown(part[0], re.findall("=([^&]*)", part[0])), text)
    return _HEADER.sub(_HIDDEN, text)


def _shown(part: str, secrets: list[str]) -> str:
    return part if all(map(_VARIABLE.fullmatch, secrets)) else _HIDDEN


def _without_values(text: str) -> str:
    values = [os.environ[name] for name in os.environ if _SECRET_NAME.search(name)]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, _HIDDEN).replace(quote(value, safe=""), _HIDDEN)
    return text
