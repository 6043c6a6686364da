"""Marks the code within a sentence, in one way for the terminal and for a page.

Code stands between backticks, as in Markdown, so the terminal prints a sentence as it is. A page
passes it through `to_html`. Nothing but backticks has a meaning, and text from outside enters a
sentence through `code` or `literal`, so that a backtick of its own stays a character.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from markupsafe import Markup

_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)", re.DOTALL)
_CODE_ELEMENT = Markup("<code>{}</code>")


class Part(NamedTuple):
    text: str
    is_code: bool


def code(text: str) -> str:
    """Any text, marked as code. The fence is longer than any run of backticks within it."""
    if not text.strip():
        return text
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    if text[0] in "` " or text[-1] in "` ":
        text = f" {text} "
    return f"{fence}{text}{fence}"


def literal(text: str) -> str:
    """Text from outside, such as a user's name for a graph, that is to be shown as it is."""
    return code(text) if "`" in text else text


def parts(sentence: str) -> list[Part]:
    found = []
    position = 0
    for span in _CODE_SPAN.finditer(sentence):
        inner = span[2]
        if inner.strip() and inner[0] == inner[-1] == " ":
            inner = inner[1:-1]
        found.append(Part(sentence[position : span.start()], is_code=False))
        found.append(Part(inner, is_code=True))
        position = span.end()
    found.append(Part(sentence[position:], is_code=False))
    return [part for part in found if part.text]


def unmarked(sentence: str) -> str:
    """For where there is only one kind of text, such as a title, a tooltip or a search."""
    return "".join(part.text for part in parts(sentence))


def to_html(sentence: str) -> Markup:
    """All of it is escaped."""
    pieces = [
        _CODE_ELEMENT.format(part.text) if part.is_code else part.text for part in parts(sentence)
    ]
    return Markup().join(pieces)
