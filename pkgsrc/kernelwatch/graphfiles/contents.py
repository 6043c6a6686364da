"""Which columns are the ends and the weight, going by what they hold. In doubt it asks."""

from __future__ import annotations

from typing import Any

import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import roles
from kernelwatch.graphfiles.fields import counts_rows
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import Table
from kernelwatch.graphfiles.text import NUMBER, matches

_SAMPLE = 20_000  # rows, spread over the file
_TIME = r"^([6-9]\d{8}|1\d{9}(\d{3})?)(\.\d+)?$|^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d{4}"
_YEAR, _WHOLE = r"^(19|20)\d\d$", r"^\d+([.,]0*)?$"


def chosen(table: Table, options: Options) -> list[int]:
    """The source, the target and any weight."""
    columns, names, width = table.columns, table.names, len(table.columns)
    if options.columns:
        return roles.chosen(options.columns, names, width)
    used, counting = _likeliest(columns), counts_rows(columns[0])
    advised = used if _are_ends(columns, used) else None
    if names:
        named = roles.by_names(names, counting, advised)
        is_known = roles.is_header(names) or any(map(roles.is_weight, names))
        if named[:2] == [0, 1] != used[:2] and not is_known:
            raise roles.ambiguous("its header does not name the two ends", names, advised)
        is_remark = named[2:] and _is_text(columns[named[2]])
        return named[:2] if is_remark and not roles.is_weight(names[named[2]]) else named
    if counting and (
        width == 4 or (width == 3 and all(map(_is_text, columns[1:])) and used[1] < 2)
    ):
        return list(range(1, width))
    if width == 3 and counting and all(matches(column, _WHOLE).all() for column in columns[1:]):
        raise roles.ambiguous("its first column counts the rows, and may be an index", 3, [1, 2])
    is_rated = width == 4 and _is_time(columns[3]) and used == [0, 1, 2]
    if is_rated and options.bipartite is None:
        # Ids that two sets share meet by chance, and within one set a node seldom rates itself.
        has_loops = pc.any(pc.equal(*columns[:2])).as_py()
        overlap = pc.any(pc.is_in(*columns[:2])).as_py()
        flags = ["--bipartite", "--no-bipartite"][:: 1 if has_loops or not overlap else -1]
        raise UserError(
            "it has two ids, a value and a time. Say whether the ids are of two sets, as users and"
            " items are, with {} or {}".format(*flags)
        )
    is_plain = used[:2] == [0, 1] and width == 3 and (len(used) == 3 or options.unweighted)
    if width == 2 or is_plain or is_rated:
        return used
    cause = "its third column may hold times" if _is_time(columns[2]) else f"it has {width} columns"
    raise roles.ambiguous(f"{cause}, and no header says what they are", width, advised)


def _is_text(column: Any) -> bool:
    return not matches(column[:1000], NUMBER).any()


def _is_time(column: Any, *, or_year: bool = False) -> bool:
    return bool(matches(column[:1000], _TIME + f"|{_YEAR}" * or_year).all())


def _likeliest(columns: list[Any]) -> list[int]:
    kept = list(range(len(columns)))
    dated = _is_time(columns[0], or_year=True) and not _is_time(columns[1], or_year=True)
    if len(kept) > 2 and dated:
        del kept[0]
    if len(kept) > 2 and _has_relation_between(*(columns[at] for at in kept[:3])):
        del kept[1]
    return kept[:2] + [
        at for at in kept[2:3] if not _is_text(columns[at]) and not _is_time(columns[at])
    ]


def _are_ends(columns: list[Any], used: list[int]) -> bool:
    """Among many columns, ids show by being many and by being shared. A matrix's are neither."""
    if len(columns) < 4:
        return True
    sources, targets = (set(columns[at][:_SAMPLE].to_pylist()) for at in used[:2])
    are_ids = all(_is_text(c) or matches(c, _WHOLE).all() for c in (columns[at] for at in used[:2]))
    is_narrow = len(columns) < 5 or (bool(sources & targets) and len(columns[0]) > 2 * len(columns))
    return are_ids and is_narrow and len(sources | targets) > 2


def _has_relation_between(*three: Any) -> bool:
    """Then the third holds nodes, and the middle a few kinds that are no nodes."""
    step = max(1, len(three[0]) // _SAMPLE)
    first, middle, last = (set(column[::step].to_pylist()) for column in three)
    if _is_text(three[2]):
        return (len(last & first), len(last)) > (len(middle & first), len(middle))
    is_few = 3 * len(middle) <= min(len(first), len(last))
    is_named = not middle & first and _is_text(three[1]) and not _is_text(three[0])
    return (is_few or is_named) and 4 * len(last & first) > len(last)
