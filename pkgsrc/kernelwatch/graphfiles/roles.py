"""Which columns of an edge list hold its sources, its targets and its weights."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.text import shown

MISSING = ("na", "n/a", "nan", "null", "none", "inf", "-inf")

_NODE = r"(node|vertex|id|index|name|label)"
_SOURCE = re.compile(
    rf"{_NODE}*(source|src|from|start|origin|row|citing|head|subject|sender){_NODE}*s?|{_NODE}+[1a]"
)
_TARGET = re.compile(
    rf"{_NODE}*(target|tgt|trg|dst|dest|destination|to|end|col|column|cited|tail|object|receiver"
    rf"|recipient){_NODE}*s?|{_NODE}+[2b]"
)
# One of each makes two sets of nodes.
_USER = re.compile(
    rf"(u|user|customer|member|reviewer|author|student|actor|drug|playlist){_NODE}?s?"
)
_ITEM = re.compile(
    r"(iid|item|movie|film|product|song|track|book|business|artist|paper|course|game|anime|tag"
    rf"|asin|isbn|disease){_NODE}?s?"
)
_NO_END = re.compile(r"\w*time(stamp)?|ts|date|year|day|r|p|rel(ation)?(type|id|name)?|predicate")
_WEIGHT = re.compile(r"(edge)?(weights?|values?|val|w|data|ratings?)")
_RATING = re.compile(r"ratings?|stars")
_INDEX = re.compile(r"|unnamed\d*|index|idx|(edge|row)?(id|no|nr|number)|row")
_NO_WEIGHT = re.compile(
    r".*(time|stamp|date|year|type|label|class|relation|kind|category|key|id)|ts?"
)
# As RecBole, Neo4j and SQL add to a name: `user_id:token`, `weight:float`, `item (int64)`.
_TYPE = re.compile(
    r"(?<=\w)\s*[:(\[<]\s*(token|float|double|u?int(eger)?|long|str(ing)?|text|real)\d*(_seq)?\W*$"
)


class UnclearColumnsError(UserError):
    """`names` is the number of columns, where they have none."""

    def __init__(
        self,
        cause: str,
        names: Sequence[str] | int,
        likeliest: Sequence[int] | None,
        *,
        two_sets: bool = False,
    ) -> None:
        self.cause, self.names, self.likeliest = cause, names, likeliest
        listed = _listed(None, names) if isinstance(names, int) else _listed(names, len(names))
        if likeliest:
            advice = "--columns " + ",".join(str(at + 1) for at in likeliest)
            if two_sets:
                advice += " --bipartite (without the last, if the ends are one set of nodes)"
            super().__init__(
                f"{cause}. Give the source, the target and any weight, most likely as {advice};"
                f" the columns are {listed}"
            )
        else:
            super().__init__(
                f"{cause}, and no reading is likely. The columns are {listed}. If it lists edges,"
                " name their columns with --columns; if the table is a whole matrix, pass --matrix"
            )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", _TYPE.sub("", name.lower()))


def _matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(names) if pattern.fullmatch(_plain(name))]


def is_header(fields: Sequence[str]) -> bool:
    """By its words alone. Nodes are often called node1 and node2, so those do not count."""
    words = [field for field in fields if not re.fullmatch(rf"{_NODE}[12ab]", _plain(field))]
    pairs = ((_SOURCE, _TARGET), (_USER, _ITEM))
    return any(_matching(first, words) and _matching(second, words) for first, second in pairs)


def are_two_sets(ends: Sequence[str]) -> bool:
    return bool(_matching(_USER, ends) and _matching(_ITEM, ends))


def hint_at_two_sets(ends: Sequence[str], others: Sequence[str]) -> bool:
    """Just one of the ends is a user or an item, or another column holds ratings."""
    entities = _matching(_USER, ends) + _matching(_ITEM, ends)
    return len(entities) == 1 or bool(_matching(_RATING, others))


def is_weight(name: str) -> bool:
    return bool(_matching(_WEIGHT, [name]))


def chosen(text: str, names: Sequence[str] | None, width: int) -> list[int]:
    """From `--columns`: two or three names or numbers."""
    lowered = [name.lower() for name in names or ()]
    untyped = [_TYPE.sub("", name) for name in lowered]
    found = []
    for word in (word.strip() for word in text.split(",")):
        if word.isdecimal() and 1 <= int(word) <= width:
            found.append(int(word) - 1)
        elif word.lower() in lowered[:width]:
            found.append(lowered.index(word.lower()))
        elif word.lower() in untyped[:width]:
            found.append(untyped.index(word.lower()))
        else:
            raise UserError(
                f"--columns names {word!r}, and the columns are {_listed(names, width)}"
            )
    if len(set(found)) != len(found) or len(found) not in (2, 3):
        raise UserError("--columns takes a source, a target and perhaps a weight, such as 1,2,4")
    return found


def by_names(names: Sequence[str], counting: bool, advised: Sequence[int] | None) -> list[int]:
    """`counting` says whether the first column counts the rows; `advised` goes by the contents."""
    indexed = len(names) > 2 and bool(_INDEX.fullmatch(_plain(names[0])))
    indexed &= _plain(names[0]) != "row" or len(_matching(_SOURCE, names)) > 1
    first = 1 if indexed else 0  # the first column that is no index
    width = len(names) - first
    source = [at for at in _matching(_SOURCE, names) if at >= first]
    target = [at for at in _matching(_TARGET, names) if at >= first]
    entities = _matching(_USER, names) + _matching(_ITEM, names)
    aside = _matching(_WEIGHT, names)
    if width > 2:
        aside += _matching(_NO_END, names)
    ends = [at for at in range(first, len(names)) if at not in aside]
    if len(source) == len(target) == 1:
        ends = source + target
    elif len(entities) == 2 and are_two_sets(names):
        ends = entities
    elif (
        len(ends) < 2
        or (len(ends) > 2 and width > 3)
        or (indexed and not counting and "id" in _plain(names[0]))
    ):
        likeliest = ends[:2] if len(ends) > 1 and (advised or len(names) < 6) else None
        likeliest = list(advised) if advised and advised[:2] == likeliest else likeliest
        raise UnclearColumnsError(
            "its header does not say which columns are the two ends", names, likeliest
        )
    elif len(ends) == len(names) == 3 and counting:
        raise UnclearColumnsError(
            "its first column counts the rows, and may be an index", names, [1, 2]
        )
    ends = ends[:2]
    rest = [
        at
        for at in range(first, len(names))
        if at not in ends and at not in _matching(_NO_END, names)
    ]
    weights = [at for at in _matching(_WEIGHT, names) if at in rest]
    weights = weights or [at for at in rest if not _NO_WEIGHT.fullmatch(_plain(names[at]))]
    if len(weights) > 1:
        raise UnclearColumnsError("several columns could be the weight", names, ends + weights[:1])
    return ends + weights


def _listed(names: Sequence[str] | None, width: int) -> str:
    return ", ".join(map(shown, names[:12])) if names else f"1 to {width}"
