"""Changes to a file. Each names places in the original, so that several can be made together."""

from __future__ import annotations

import ast
import itertools
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.remedies.sources.files import ScriptFile, first_line, last_line

_COMMENT = re.compile(r"#.*")


class Position(NamedTuple):
    line: int
    column: int  # in bytes of UTF-8, as `ast` counts


@dataclass(frozen=True)
class Substitution:
    start: Position
    end: Position
    code: str


@dataclass(frozen=True)
class Insertion:
    before: ast.stmt
    code: str


@dataclass(frozen=True)
class Wrapping:
    """Neighbouring statements go under a header, such as that of a `with`."""

    statements: tuple[ast.stmt, ...]
    header: str


@dataclass(frozen=True)
class Extraction:
    """Statements of one block move into a new function at the top level."""

    statements: tuple[ast.stmt, ...]
    header: str
    footer: str
    call: str
    call_at: ast.stmt  # the one of those statements whose place the call takes


Edit = Substitution | Insertion | Wrapping | Extraction


@dataclass(frozen=True)
class Hunk:
    line: int  # of the original, before which the added lines come
    removed: list[str]
    added: list[str]


@dataclass(frozen=True)
class EditedFile:
    contents: bytes
    hunks: list[Hunk]  # as the edits were meant, where a diff would match moved lines by chance


class ConflictingEdits(Exception):
    pass


def replaced(node: ast.expr, code: str) -> Substitution:
    return Substitution(Position(node.lineno, node.col_offset), _end(node), code)


def with_keywords(file: ScriptFile, call: ast.Call, values: Mapping[str, str]) -> list[Edit] | None:
    """Set or add them. None if the call is written so that its last argument's end is unclear."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    edits: list[Edit] = [replaced(given[name], values[name]) for name in values if name in given]
    missing = {name: value for name, value in values.items() if name not in given}
    if not missing:
        return edits
    if None in given:  # as in `**options`, which may hold the same names
        items = "".join(f', "{name}": {value}' for name, value in missing.items())
        start, end = Position(given[None].lineno, given[None].col_offset), _end(given[None])
        return [*edits, Substitution(start, start, "{**"), Substitution(end, end, f"{items}}}")]
    added = "".join(f", {name}={value}" for name, value in missing.items())
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not arguments:
        return None
    end = max(map(_end, arguments))
    after_the_last = _COMMENT.sub("", _text_between(file.lines, end, _end(call)))
    if after_the_last.count(")") != 1:
        return None
    return [*edits, Substitution(end, end, added)]


def edited(file: ScriptFile, edits: Sequence[Edit], modules: Sequence[str]) -> EditedFile:
    """`modules` are those that the new code names. They are imported if they are not yet."""
    draft = _Draft(file)
    substitutions = [edit for edit in edits if isinstance(edit, Substitution)]
    draft.substitute(substitutions)
    for edit in edits:
        if isinstance(edit, Wrapping):
            draft.wrap(edit)
    draft.import_modules(modules, before_line=min(map(_first_line_of, edits)))
    for edit in edits:
        if isinstance(edit, Extraction):
            draft.extract(edit)
    for edit in edits:
        if isinstance(edit, Insertion):
            draft.insert(edit.before, edit.code)
    return EditedFile(draft.contents(), draft.hunks())


class _Draft:
    """For each line of the original, the text that takes its place, and any that goes before."""

    def __init__(self, file: ScriptFile) -> None:
        self._file = file
        self._newline = "\r\n" if file.lines[0].endswith("\r\n") else "\n"
        self._texts = list(file.lines)
        self._before = [""] * len(file.lines)

    def contents(self) -> bytes:
        pairs = zip(self._before, self._texts, strict=True)
        return "".join(before + text for before, text in pairs).encode(self._file.encoding)

    def hunks(self) -> list[Hunk]:
        found: list[Hunk] = []
        for at, original in enumerate(self._file.lines):
            if self._before[at]:
                found.append(Hunk(at + 1, [], self._before[at].splitlines()))
            if self._texts[at] == original:
                continue
            if not found or not found[-1].removed or found[-1].line + len(found[-1].removed) <= at:
                found.append(Hunk(at + 1, [], []))
            found[-1].removed.append(original.rstrip("\r\n"))
            found[-1].added.extend(self._texts[at].splitlines())
        return found

    def substitute(self, substitutions: Sequence[Substitution]) -> None:
        """From the last to the first, so that the columns of the others stay true."""
        in_order = sorted(dict.fromkeys(substitutions), key=lambda one: (one.start, one.end))
        if any(later.start < one.end for one, later in itertools.pairwise(in_order)):
            raise ConflictingEdits
        for one in reversed(in_order):
            first, last = one.start.line - 1, one.end.line - 1
            head = self._texts[first].encode()[: one.start.column].decode()
            tail = self._texts[last].encode()[one.end.column :].decode()
            self._texts[first : last + 1] = [""] * (last + 1 - first)
            self._texts[first] = head + one.code.replace("\n", self._newline) + tail

    def wrap(self, wrapping: Wrapping) -> None:
        first, last = wrapping.statements[0], wrapping.statements[-1]
        for at in range(first.lineno - 1, last_line(last)):
            self._texts[at] = textwrap.indent(self._texts[at], self._file.indentation_step)
        header = self._as_lines(wrapping.header, self._file.indentation(first))
        self._texts[first.lineno - 1] = header + self._texts[first.lineno - 1]

    def extract(self, extraction: Extraction) -> None:
        indentation, step = self._file.indentation(extraction.call_at), self._file.indentation_step
        body = ""
        for statement in extraction.statements:
            for at in range(statement.lineno - 1, last_line(statement)):
                for line in self._texts[at].splitlines():
                    body += line.removeprefix(indentation) + "\n"
                self._texts[at] = ""
        self._texts[extraction.call_at.lineno - 1] = self._as_lines(extraction.call, indentation)
        function = f"{extraction.header}\n{textwrap.indent(body + extraction.footer, step)}"
        at_top_level = self._file.statements_around(extraction.call_at.lineno)[0]
        self.insert(at_top_level, f"{function.rstrip()}\n\n")

    def insert(self, before: ast.stmt, code: str) -> None:
        self._before[first_line(before) - 1] += self._as_lines(code, self._file.indentation(before))

    def import_modules(self, modules: Sequence[str], before_line: int) -> None:
        """After the file's own imports, since it may set variables that torch reads on import."""
        missing = [one for one in sorted(set(modules)) if not self._file.imports(one, before_line)]
        if not missing:
            return
        code = "\n".join(f"import {module}" for module in missing)
        top_level = [one for one in self._file.tree.body if last_line(one) < before_line]
        imports = [one for one in top_level if isinstance(one, ast.Import | ast.ImportFrom)]
        if imports:
            self._before[last_line(imports[-1])] += self._as_lines(code, "")
        else:
            self.insert(self._file.statements_around(before_line)[0], code)

    def _as_lines(self, code: str, indentation: str) -> str:
        return textwrap.indent(f"{code}\n", indentation).replace("\n", self._newline)


def _first_line_of(edit: Edit) -> int:
    if isinstance(edit, Substitution):
        return edit.start.line
    if isinstance(edit, Insertion):
        return edit.before.lineno
    return edit.statements[0].lineno


def _end(node: ast.expr | ast.keyword) -> Position:
    return Position(node.end_lineno or node.lineno, node.end_col_offset or 0)


def _text_between(lines: Sequence[str], start: Position, end: Position) -> str:
    spanned = [line.encode() for line in lines[start.line - 1 : end.line]]
    spanned[-1] = spanned[-1][: end.column]
    return b"".join(spanned)[start.column :].decode()
