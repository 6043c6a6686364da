"""Which columns are the ends and the weight, going by what they hold. In doubt it asks."""

from __future__ import annotations

from typing import Any

from kernelwatch.graphfiles import roles
from kernelwatch.graphfiles.fields import NUMBER, counts_rows, matches

_SAMPLE = 20_000  # rows, spread over the file
_TIME = r"^([6-9]\d{8}|1\d{9}(\d{3})?)(\.\d+)?$|^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d{4}"
_YEAR = r"^(19|20)\d\d$"


def is_text(column: Any) -> bool:
    return not matches(column[:1000], NUMBER + r"|^[-+]?\d[\d.,]*$").any()


def is_time(column: Any, *, or_year: bool = False) -> bool:
    return bool(matches(column[:1000], _TIME + f"|{_YEAR}" * or_year).all())


def likeliest(columns: list[Any]) -> list[int]:
    """The source, the target and any weight."""
    kept = list(range(len(columns)))
    dated = is_time(columns[0], or_year=True) and not is_time(columns[1], or_year=True)
    if len(kept) > 2 and dated:
        del kept[0]
    if len(kept) > 2 and _has_relation_between(*(columns[at] for at in kept[:3])):
        del kept[1]
    return kept[:2] + [
        at for at in kept[2:3] if not is_text(columns[at]) and not is_time(columns[at])
    ]


def _has_relation_between(*three: Any) -> bool:
    """Then the third holds nodes, and the middle a few kinds that are no nodes."""
    step = max(1, len(three[0]) // _SAMPLE)
    first, middle, last = (set(column[::step].to_pylist()) for column in three)
    if is_text(three[2]):
        return (len(last & first), len(last)) > (len(middle & first), len(middle))
    is_few = 3 * len(middle) <= min(len(first), len(last))
    is_named = not middle & first and is_text(three[1]) and not is_text(three[0])
    return (is_few or is_named) and 4 * len(last & first) > len(last)


def chosen(columns: list[Any], *, unweighted: bool, bipartite: bool | None) -> list[int]:
    """Where no header names them."""
    width, used, counting = len(columns), likeliest(columns), counts_rows(columns[0])
    if width == 2:
        return used
    if counting and (
        width == 4
        or (width == 3 and is_text(columns[1]) and is_text(columns[2]) and used == [0, 1])
    ):
        return list(range(1, width))
    whole = [matches(column, r"^\d+([.,]0*)?$").all() for column in columns[1:3] if counting]
    if width == 3 and counting and all(whole):
        raise roles.ambiguous("its first column counts the rows, and may be an index", 3, [1, 2])
    is_plain = used[:2] == [0, 1] and width == 3 and (len(used) == 3 or unweighted)
    if is_plain or (is_rated(columns) and bipartite is not None):
        return used
    cause = "its third column may hold times" if is_time(columns[2]) else f"it has {width} columns"
    raise roles.ambiguous(f"{cause}, and no header says what they are", width, used)


def is_rated(columns: list[Any]) -> bool:
    """Two ids, a value and a time, as recommenders' files and signed networks' both are."""
    return len(columns) == 4 and is_time(columns[3]) and likeliest(columns) == [0, 1, 2]
