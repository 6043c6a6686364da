"""Which columns are the ends and the weight, going by what they hold. In doubt it asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import roles
from kernelwatch.graphfiles.fields import counts_rows
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import TextTable
from kernelwatch.graphfiles.text import NUMBER, is_number, matches

_SAMPLE = 20_000  # rows, spread over the file
_TIME = r"^([6-9]\d{8}|1\d{9}(\d{3})?)(\.\d+)?$|^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d{4}"
_YEAR, _WHOLE = r"^(19|20)\d\d$", r"^\d+([.,]0*)?$"


def chosen(table: TextTable, options: Options) -> list[int]:
    """The source, the target and any weight."""
    if options.columns:
        return roles.chosen(options.columns, table.names, len(table.columns))
    try:
        used = _by_header_and_contents(table, options)
        if len(used) == 3 and not options.unweighted:
            _require_no_relation_as_weight(table, used)
    except roles.UnclearColumnsError as doubt:
        # With --columns nothing more is asked, so the advice must settle this too.
        if (
            options.bipartite is None
            and doubt.likeliest
            and _are_likely_two_sets(table, doubt.likeliest)
        ):
            raise roles.UnclearColumnsError(
                doubt.cause, doubt.names, doubt.likeliest, two_sets=True
            ) from None
        raise
    if options.bipartite is None and _are_likely_two_sets(table, used):
        raise _two_sets_or_one("its columns could be users and items", are_likely_two=True)
    return used


def _by_header_and_contents(table: TextTable, options: Options) -> list[int]:
    columns, names, width = table.columns, table.names, len(table.columns)
    used, counting = _likeliest(columns), counts_rows(columns[0])
    advised = used if _are_ends(columns, used) else None
    if names:
        named = roles.by_names(names, counting, advised)
        is_known = roles.is_header(names) or any(map(roles.is_weight, names))
        if named[:2] == [0, 1] != used[:2] and not is_known:
            raise roles.UnclearColumnsError("its header does not name the two ends", names, advised)
        is_remark = named[2:] and _is_text(columns[named[2]])
        return named[:2] if is_remark and not roles.is_weight(names[named[2]]) else named
    if counting and (
        width == 4 or (width == 3 and all(map(_is_text, columns[1:])) and used[1] < 2)
    ):
        return list(range(1, width))
    if width == 3 and counting and all(matches(column, _WHOLE).all() for column in columns[1:]):
        raise roles.UnclearColumnsError(
            "its first column counts the rows, and may be an index", 3, [1, 2]
        )
    is_rated = width == 4 and _is_time(columns[3]) and used == [0, 1, 2]
    if is_rated and options.bipartite is None:
        are_likely_two = _are_numbered_apart(*columns[:2])
        raise _two_sets_or_one("it has two ids, a value and a time", are_likely_two=are_likely_two)
    is_plain = used[:2] == [0, 1] and width == 3 and (len(used) == 3 or options.unweighted)
    if width == 2 or is_plain or is_rated:
        return used
    cause = "its third column may hold times" if _is_time(columns[2]) else f"it has {width} columns"
    raise roles.UnclearColumnsError(f"{cause}, and no header says what they are", width, advised)


def _require_no_relation_as_weight(table: TextTable, used: list[int]) -> None:
    """Knowledge graphs come as head, tail and relation, often below the number of triples.

    Relations are numbered from 0 or 1 with few gaps, and edges seldom weigh 0.
    """
    column = table.columns[used[2]]
    is_named = table.names and not is_number(table.names[used[2]])
    if is_named or table.states_weights or not matches(column[:1000], _WHOLE).all():
        return
    distinct = column.unique()
    if not matches(distinct, _WHOLE).all():
        return
    numbers = {int(text.replace(",", ".").partition(".")[0]) for text in distinct.to_pylist()}
    are_codes = max(numbers) <= 2 * len(numbers)
    if table.is_counted or (are_codes and 0 in numbers):
        as_weight = ",".join(str(at + 1) for at in used)
        raise roles.UnclearColumnsError(
            f"column {used[2] + 1} could number the relations of a knowledge graph, or hold"
            f" weights (columns {as_weight})",
            table.names or len(table.columns),
            used[:2] if are_codes or 0 in numbers else used,
        )


def _are_likely_two_sets(table: TextTable, used: Sequence[int]) -> bool:
    """Where no header settles it: the table looks like ratings, and its ids like two sets."""
    ends = [table.names[at] for at in used[:2]] if table.names else []
    if roles.is_header(ends):
        return False
    others = [column for at, column in enumerate(table.columns) if at not in used]
    is_rated = len(used) == 3 and any(map(_is_time, others))
    if not is_rated and not roles.hint_at_two_sets(ends, table.names or ()):
        return False
    return _are_numbered_apart(table.columns[used[0]], table.columns[used[1]])


def _are_numbered_apart(sources: Any, targets: Any) -> bool:
    """Ids that two sets share meet by chance, and within one set a node seldom rates itself."""
    has_loops = pc.any(pc.equal(sources, targets)).as_py()
    overlap = pc.any(pc.is_in(sources, targets)).as_py()
    return bool(has_loops or not overlap)


def _two_sets_or_one(doubt: str, *, are_likely_two: bool) -> UserError:
    flags = "--bipartite or --no-bipartite" if are_likely_two else "--no-bipartite or --bipartite"
    return UserError(
        f"{doubt}. Say whether the ids are of two sets, as users and items are, with {flags}"
    )


def _is_text(column: Any) -> bool:
    return not matches(column[:1000], NUMBER).any()


def _is_time(column: Any, *, or_year: bool = False) -> bool:
    pattern = f"{_TIME}|{_YEAR}" if or_year else _TIME
    return bool(matches(column[:1000], pattern).all())


def _likeliest(columns: list[Any]) -> list[int]:
    kept = list(range(len(columns)))
    dated = _is_time(columns[0], or_year=True) and not _is_time(columns[1], or_year=True)
    if len(kept) > 2 and dated:
        del kept[0]
    if len(kept) > 2 and _has_relation_between(*(columns[at] for at in kept[:3])):
        del kept[1]
    if len(kept) > 2 and not _is_text(columns[kept[2]]) and not _is_time(columns[kept[2]]):
        return kept[:3]
    return kept[:2]


def _are_ends(columns: list[Any], used: list[int]) -> bool:
    """Among many columns, ids show by being many and by being shared. A matrix's are neither."""
    if len(columns) < 4:
        return True
    ends = [columns[at] for at in used[:2]]
    sources, targets = (set(column[:_SAMPLE].to_pylist()) for column in ends)
    are_ids = all(_is_text(column) or matches(column, _WHOLE).all() for column in ends)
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
