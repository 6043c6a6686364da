"""Columns of text as node numbers and as weights."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.graph import MOST, Indices, Values
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import TextTable
from kernelwatch.graphfiles.text import matches, shown

_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"
_AS_NAMES = "--names reads every id as a name"


def nodes(
    table: TextTable, ends: list[int], options: Options, notes: list[str]
) -> tuple[Indices, int]:
    """The numbers of these columns' nodes, one column after the other, and how many there are."""
    both = pa.chunked_array([table.columns[at] for at in ends])
    ids = None if options.names else _plain_integers(both)
    if ids is None:
        encoded = pc.dictionary_encode(both).combine_chunks()
        codes, distinct = encoded.indices.to_numpy().astype(np.int64), encoded.dictionary

        def complaint(bad: np.ndarray[Any, Any], problem: str) -> UserError:
            row = int(bad[codes].reshape(len(ends), -1).any(0).argmax())
            code = next(code for code in codes[row :: len(table)] if bad[code])
            return UserError(
                f"{table.where(row)} has the id {shown(distinct[code].as_py())}, {problem}"
            )

        empty = matches(distinct, "^$")
        if empty.any():
            raise complaint(empty, "which is empty. Mend it")
        numeric = matches(distinct, _NUMBER)
        if options.names or numeric[codes].mean() <= 0.5:
            if options.keep_ids:
                raise complaint(~numeric | options.names, "and --keep-ids needs numbers")
            notes.append(f"{len(distinct):,} named nodes, numbered as they first appear")
            folded = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC")), ". ")
            if alike := len(distinct) - len(pc.unique(folded)):
                notes.append(f"{alike:,} names differ from another only in case or form")
            return codes, len(distinct)
        if not numeric.all():
            raise complaint(~numeric, f"where the others are numbers. Mend it; {_AS_NAMES}")
        ids = _spelled_integers(distinct, options, complaint)[codes]
    return _numbered(ids, options, notes)


def _plain_integers(both: Any) -> Indices | None:
    """The quick way, for the usual file."""
    try:
        ids = pc.cast(both, pa.int64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(ids) if ids.cast(both.type).equals(both) else None  # 007 may be a name


def _spelled_integers(distinct: Any, options: Options, complaint: Any) -> Indices:
    """Ids such as 7.0, 7e0, 007 and -7."""
    plain = pc.replace_substring_regex(distinct, r"[.,]0{0,2}$|[.,]0{4,}$", "")
    if matches(plain, _WHOLE).all():
        return np.asarray(pc.cast(plain, pa.int64()))
    texts = distinct.to_pylist()
    numbers = [Decimal(text.replace(",", ".")) for text in texts]
    grouped = matches(distinct, _GROUPED % "[.,]")
    if grouped.any() and not matches(distinct, r"[.,]000$").all():
        raise complaint(grouped, f"whose mark may separate thousands. {_AS_NAMES}")
    broken = np.array([number != number.to_integral_value() for number in numbers])
    if broken.any():
        raise complaint(broken, f"which is no whole number. Check --columns; {_AS_NAMES}")
    # 1.23E+17 is what a spreadsheet leaves of a long id.
    rounded = np.array([int(number.as_tuple().exponent) > 0 for number in numbers])
    lossy = rounded & (np.array([abs(number) for number in numbers]) >= 10**11)
    if lossy.any():
        raise complaint(lossy, f"whose last digits have been lost. {_AS_NAMES}")
    padded = matches(distinct, r"^0\d")
    if len(set(numbers)) < len(numbers) and padded.any():
        raise complaint(padded, f"and some ids differ only in leading zeros. {_AS_NAMES}")
    if options.keep_ids:
        return np.array([max(-1, min(int(number), MOST + 1)) for number in numbers], np.int64)
    ranks = {number: rank for rank, number in enumerate(sorted(set(numbers)))}
    return np.array([ranks[number] for number in numbers], np.int64)


def _numbered(ids: Indices, options: Options, notes: list[str]) -> tuple[Indices, int]:
    least, most = int(ids.min()), int(ids.max())
    if options.keep_ids:
        if least < 0 or most >= MOST:
            side = "a negative one" if least < 0 else "a larger one"
            raise UserError(f"--keep-ids needs ids from 0 to {MOST - 1:,}, and it has {side}")
        notes.append("ids are kept, as asked")
        return ids, most + 1
    if most - least < 2 * len(ids):
        used = np.zeros(most - least + 1, bool)
        used[ids - least] = True
        numbers = (np.cumsum(used) - 1)[ids - least]
    else:
        numbers = np.unique(ids, return_inverse=True)[1]
    count = int(numbers.max()) + 1
    notes.append(f"{count:,} distinct ids, renumbered from 0 in rising order")
    return numbers, count


def weights(column: Any, where: Callable[[int], str], options: Options, notes: list[str]) -> Values:
    decimal = options.decimal
    commas, points = (np.asarray(pc.match_substring(column, mark), dtype=bool) for mark in ",.")

    def complaint(bad: np.ndarray[Any, Any], problem: str) -> UserError:
        row = int(bad.argmax())
        text = column[row].as_py()
        what = f"the weight {shown(text)}" if text else "an empty weight"
        return UserError(f"{where(row)} has {what}, {problem}")

    if decimal not in (None, ".", ","):
        raise UserError(f"--decimal is . or , and not {decimal!r}")
    if decimal is None and commas.any():
        if points.any() or matches(column, _GROUPED % ",")[commas].all():
            raise complaint(
                commas, "whose comma may separate thousands. Give the decimal mark with --decimal"
            )
        decimal = ","
    cleaned = pc.utf8_ltrim(column, "+")
    if decimal:
        other = "." if decimal == "," else ","
        grouped = rf"^[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{decimal}]\d*)?$"
        stray = points if decimal == "," else commas
        if stray.any():  # the other mark may only separate thousands
            stray = stray & ~matches(column, grouped)
        if stray.any():
            raise complaint(stray, f"which is no number with --decimal {decimal}")
        cleaned = pc.replace_substring(pc.replace_substring(cleaned, other, ""), ",", ".")
        if decimal == ",":
            notes.append("weights have decimal commas")
    try:
        values: Values = np.asarray(pc.cast(cleaned, pa.float64()))
        bad = ~np.isfinite(values)
    except pa.ArrowInvalid:
        values, bad = np.zeros(0), ~matches(cleaned, _NUMBER)
    if bad.any() or not len(values):
        raise complaint(bad, "which is no finite number. Mend it; --unweighted ignores all weights")
    return values


def counts_rows(column: Any) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ..."""
    ids = _plain_integers(column) if len(column) > 1 and column[0].as_py() in ("0", "1") else None
    return ids is not None and bool((np.diff(ids) == 1).all())
