"""Taking passwords and tokens out of text, before it is kept or shown."""

from __future__ import annotations

import os
import re
from typing import Sequence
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
# A key by its looks: a service's prefix, or a long run of letters and digits with both in it.
_KEY = re.compile(
    r"(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|wandb_v\d_)[\w-]{16,}|AKIA[A-Z0-9]{16}"
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}"
)
_SETTING = re.compile(r"""([\w.-]+)["']?(?:=|: ?| )["']?([^\s"',}]+)""")  # in a longer word

_secret_arguments: set[str] = set()


def redacted(text: str) -> str:
    """Without addresses' user and query parts, and without the values of secret variables.

    A part that names only variables, as `$USER:$TOKEN` does, tells nothing and stays.
    """
    return without_credentials(_without_values(text)) if text else text


def keep_secret(arguments: Sequence[str]) -> None:
    """From now on, `redacted` also takes out the secrets among these arguments of a command."""
    for at in range(len(arguments)):
        _secret_arguments.update(_secrets_in(arguments, at))


def redacted_arguments(arguments: Sequence[str]) -> list[str]:
    """Here even a short secret goes, which in other text could be any word."""
    shown = []
    for at, word in enumerate(arguments):
        for secret in _secrets_in(arguments, at):
            word = word.replace(secret, _HIDDEN)
        shown.append(redacted(word))
    return shown


def _secrets_in(arguments: Sequence[str], at: int) -> list[str]:
    """Of `--token VALUE`, `--token=VALUE`, `db.password=VALUE`, and of a line for a shell."""
    word = arguments[at]
    previous = arguments[at - 1] if at else ""
    is_value = previous.startswith("-") and "=" not in previous and not word.startswith("--")
    if is_value and _is_secret_name(previous):
        return [word] if word else []
    name, _, value = word.partition("=")
    if value and " " not in name and _is_secret_name(name):
        return [value]
    secrets = []
    for start_of_name in re.finditer(r"(?<![\w.-])", word):
        setting = _SETTING.match(word, start_of_name.start())
        if setting and _is_secret_name(setting[1]):
            secrets.append(setting[2])
    return secrets + [part for part in re.split(r"[\s=,:'\"]", word) if _KEY.fullmatch(part)]


def _is_secret_name(name: str) -> bool:
    words = re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-+"))
    return bool(_SECRET_NAME.search(words))


def without_credentials(text: str) -> str:
    """The part of `redacted` that changes only addresses, and so leaves a file's syntax whole."""
    text = _USER.sub(_user_part_to_show, text)
    text = _QUERY.sub(_query_to_show, text)
    return _HEADER.sub(_HIDDEN, text)


def _user_part_to_show(match: re.Match[str]) -> str:
    password_or_token = match[0].strip(":").split(":", 1)[-1]
    return match[0] if _VARIABLE.fullmatch(password_or_token) else _HIDDEN


def _query_to_show(match: re.Match[str]) -> str:
    values = re.findall("=([^&]*)", match[0])
    return match[0] if all(map(_VARIABLE.fullmatch, values)) else _HIDDEN


def _without_values(text: str) -> str:
    values = [os.environ[name] for name in os.environ if _SECRET_NAME.search(name)]
    for value in sorted([*values, *_secret_arguments], key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, _HIDDEN).replace(quote(value, safe=""), _HIDDEN)
    return text
