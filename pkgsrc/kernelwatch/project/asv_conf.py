"""Finds and reads `asv.conf.json`, and checks its values, which asv itself does not."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config

from kernelwatch.errors import UserError

FILE_NAME = "asv.conf.json"
BESIDE_ANOTHER = "kernelwatch.conf.json"  # where the repository had one of its own
_TEXTS = ("project", "repo", "benchmark_dir", "env_dir", "results_dir", "html_dir")
_LISTS = ("branches", "pythons", "plugins")
_UNREADABLE = (AttributeError, OSError, RecursionError, TypeError, ValueError, util.UserError)


def path_in(project: Path) -> Path:
    return project / (BESIDE_ANOTHER if (project / BESIDE_ANOTHER).exists() else FILE_NAME)


def option(project: Path) -> str:
    """What asv's commands need, with a space before it."""
    return f" --config {BESIDE_ANOTHER}" if (project / BESIDE_ANOTHER).exists() else ""


def read_as_it_is(project: Path) -> dict[str, Any]:
    try:
        return dict(util.load_json(str(project / FILE_NAME), js_comments=True))
    except _UNREADABLE as error:
        raise UserError(f"{project / FILE_NAME} cannot be read: {error}") from None


def load(project: Path) -> Any:
    try:
        conf = Config.load(str(path_in(project)))
    except _UNREADABLE as error:
        raise UserError(f"{path_in(project)} cannot be read: {error}") from None
    check(conf)
    return conf


def check(conf: Any) -> None:
    for key in _TEXTS:
        value = getattr(conf, key)
        if not _is_text(value):
            raise UserError(f"{FILE_NAME}: {key} must be a text in quotes, not {value!r}.")
    for key in _LISTS:
        value = getattr(conf, key)
        if not isinstance(value, list) or not all(item is None or _is_text(item) for item in value):
            raise UserError(f"{FILE_NAME}: {key} must be a list of texts, not {value!r}.")
    site = Path(conf.html_dir).resolve()
    for key in ("repo", "results_dir", "benchmark_dir"):
        if Path(getattr(conf, key)).resolve().is_relative_to(site):
            raise UserError(f"{FILE_NAME}: html_dir holds {key}, which publishing would delete.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value
