"""Gathers the definitions that one case uses, from all modules, into one text.

A definition is taken when taken code names it. To keep scripts short, two things are taken in
parts: a class's method only if some attribute has its name, and a table's entry only if some string
is its key.
"""

from __future__ import annotations

import ast
import graphlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.reporting.reproducers import users_backends
from kernelwatch.reporting.reproducers.specialising import (
    BoundCase,
    Link,
    NoScript,
    Specialiser,
    UsersBackend,
)
from kernelwatch.workloads.source_files import (
    Declaration,
    ForeignImport,
    SourceFile,
    bound_name,
    is_ours,
)

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_USERS_PREPARE = "users_prepare"  # another name for it, which no variable of ours hides


@dataclass
class _Taken:
    """A definition in the excerpt."""

    declaration: Declaration
    statement: ast.stmt
    links: dict[ast.Name, Link]
    uses: list[ast.Name] = field(default_factory=list)
    is_hidden: bool = False  # at one of its uses, a local variable has the same name
    # The parts that nothing has asked for so far, by the attribute or the key that would.
    unused_methods: dict[str, ast.stmt] = field(default_factory=dict)
    unused_entries: dict[str, ast.expr] = field(default_factory=dict)


class Excerpt:
    def __init__(self, case: BoundCase, entry: str) -> None:
        """`entry` is the method of the case to start from."""
        self.imports: set[str] = set()
        self.users_backend = ""  # the name of the one that the case runs, if it is not ours
        self.attributes: set[str] = set()
        self.strings: set[str] = set()
        self._case = case
        self._taken: dict[Declaration, _Taken] = {}
        self._modules_used_by: dict[str, list[str]] = {}
        self._users_file: users_backends.UsersFile | None = None
        self._users_aliases: dict[str, _Taken] = {}
        self.take(case.members[entry])
        self._take_wanted_parts()

    def take(self, declaration: Declaration, user: Declaration | None = None) -> _Taken:
        """With all that it names. `user` is the definition that has named it."""
        module = declaration.file.module
        self._modules_used_by.setdefault(module, [])
        if user and user.file.module != module and not self._case.owns(user):
            self._modules_used_by[user.file.module].append(module)
        if declaration not in self._taken:
            specialiser = Specialiser(declaration, self._case)
            taken = _Taken(declaration, specialiser.statement(), specialiser.links)
            self._taken[declaration] = taken
            self._link_required_parts(taken)
        return self._taken[declaration]

    def take_all_entries(self, table: _Taken) -> None:
        self.strings.update(table.unused_entries)

    def add_users_backend(self, path: Path) -> None:
        self._users_file = users_backends.read(path)
        self.attributes |= self._users_file.attributes
        for alias, declaration in self._users_file.needs.items():
            self._users_aliases[alias] = self.take(declaration)
        self._take_wanted_parts()

    def _link_required_parts(self, taken: _Taken) -> None:
        linker, statement = _Linker(self, taken), taken.statement
        if isinstance(statement, ast.ClassDef) and not _has_foreign_base(taken.declaration):
            statement.bases = [linker.visit(base) for base in statement.bases]
            for line in statement.body:
                if isinstance(line, ast.FunctionDef) and not line.name.startswith("__"):
                    taken.unused_methods[line.name] = line
                else:
                    linker.visit(line)
            statement.decorator_list = [linker.visit(one) for one in statement.decorator_list]
        elif table := _table_in(statement):
            taken.unused_entries = dict(zip(_keys(table), table.values, strict=True))
        else:
            linker.visit(statement)

    def _take_wanted_parts(self) -> None:
        """A part that is taken may ask for further ones."""
        has_grown = True
        while has_grown:
            has_grown = False
            for taken in list(self._taken.values()):
                for name in sorted(self.attributes & taken.unused_methods.keys()):
                    _Linker(self, taken).visit(taken.unused_methods.pop(name))
                    has_grown = True
                for key in sorted(self.strings & taken.unused_entries.keys()):
                    table = _table_in(taken.statement)
                    assert table
                    linked = _Linker(self, taken).visit(taken.unused_entries.pop(key))
                    table.values[_keys(table).index(key)] = linked
                    has_grown = True

    def text(self) -> str:
        """Without the `imports`. The case's own methods come last, each before its caller."""
        names = self._distinct_names()
        for declaration, taken in self._taken.items():
            _rename(taken, names[declaration])
        pieces = []
        for taken in self._in_order():
            is_import = isinstance(taken.statement, ast.Import)
            if not is_import and not self._case.owns(taken.declaration):
                pieces.append(_source(taken))
        if self._users_file:
            for alias, taken in self._users_aliases.items():
                if names[taken.declaration] != alias:
                    pieces.append(f"{alias} = {names[taken.declaration]}")
            pieces += [self._users_file.text, f"{_USERS_PREPARE} = prepare"]
        for declaration, taken in reversed(self._taken.items()):
            if self._case.owns(declaration):
                pieces.append(_source(taken))
        return "\n\n\n".join(pieces)

    def _distinct_names(self) -> dict[Declaration, str]:
        """Where a name would mean two things, a definition gets its module's name in front."""
        counts = Counter(declaration.name for declaration in self._taken)
        counts.update({bound_name(_alias_in(line)) for line in self.imports})
        if self._users_file:
            counts.update(self._users_file.own_names)
        names = {}
        for declaration, taken in self._taken.items():
            name = declaration.name
            is_import = isinstance(taken.statement, ast.Import)  # which keeps its name
            if not is_import and (counts[name] > 1 or taken.is_hidden):
                name = f"{declaration.file.module.rpartition('.')[2]}_{name.lstrip('_')}"
                while counts[name]:
                    name += "_"
                counts[name] += 1
            names[declaration] = name
        return names

    def _in_order(self) -> list[_Taken]:
        """As Python would run them: a module after those that it uses, and then line by line."""
        modules = list(graphlib.TopologicalSorter(self._modules_used_by).static_order())

        def place(taken: _Taken) -> tuple[int, int]:
            return modules.index(taken.declaration.file.module), taken.declaration.node.lineno

        return sorted(self._taken.values(), key=place)


class _Linker(ast.NodeTransformer):
    """Has the excerpt take all that a piece of code names. `module.name` becomes a plain name."""

    def __init__(self, excerpt: Excerpt, taken: _Taken) -> None:
        self._excerpt = excerpt
        self._user = taken
        self._locals: set[str] = set()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        outer = self._locals
        if isinstance(node, _SCOPES):
            self._locals = outer | _variables(node)
        super().generic_visit(node)
        self._locals = outer
        if getattr(node, "body", None) == []:  # all of its statements have been dropped
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        return node

    def visit_Import(self, node: ast.Import) -> None:
        """It moves to the top of the script."""
        for alias in node.names:
            self._excerpt.imports.add(ast.unparse(ast.Import([alias])))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if not is_ours(node.module or ""):
            for alias in node.names:
                self._excerpt.imports.add(f"from {node.module} import {ast.unparse(alias)}")

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str):
            self._excerpt.strings.add(node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        link = self._link(node)
        return node if link is None else self._linked(node, link)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        link = self._link(node)
        if link is not None:
            return self._linked(ast.Name(node.attr, ast.Load()), link)
        self._excerpt.attributes.add(node.attr)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        table = self._link(node.value)
        if not isinstance(table, Declaration):
            return self.generic_visit(node)
        node.value = ast.Name(table.name, ast.Load())
        self._use(node.value, table)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (text := self._text_beside_module(node)) is not None:
            return ast.Constant(text)
        return self.generic_visit(node)

    def _text_beside_module(self, call: ast.Call) -> bytes | None:
        """What `Path(__file__).with_name(NAME).read_bytes()` gives: a kernel's source."""
        match call.func:
            case ast.Attribute(ast.Call(method, [ast.Constant(str(name))]), "read_bytes"):
                if ast.unparse(method) == "Path(__file__).with_name":
                    return self._user.declaration.file.path.with_name(name).read_bytes()
        return None

    def _link(self, node: ast.expr) -> Link | None:
        """None for a local variable, a built-in function, or an attribute of an object."""
        if isinstance(node, ast.Name) and node in self._user.links:
            return self._user.links[node]
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or isinstance(root.ctx, ast.Store):
            return None
        if root.id in self._locals or root in self._user.links:
            return None
        found = self._user.declaration.file.resolve(node)
        if isinstance(found, SourceFile):
            raise NoScript(f"it uses the whole module {found.module}")
        return found

    def _linked(self, name: ast.Name, link: Link) -> ast.Name:
        if isinstance(link, ForeignImport):
            self._excerpt.imports.add(link.statement)
        elif isinstance(link, UsersBackend):
            self._excerpt.users_backend = link.name
            name.id = _USERS_PREPARE
        else:
            # Code that does not index a table may use any of its entries.
            self._excerpt.take_all_entries(self._use(name, link))
        return name

    def _use(self, name: ast.Name, declaration: Declaration) -> _Taken:
        taken = self._excerpt.take(declaration, self._user.declaration)
        taken.uses.append(name)
        if declaration.name in self._locals:
            taken.is_hidden = True
        return taken


def _has_foreign_base(declaration: Declaration) -> bool:
    """With one such as `nn.Module`, torch may call a method that no code of ours names."""
    for file, node in declaration.lineage():
        for base in node.bases:
            if ast.unparse(base) != "ABC" and not isinstance(file.resolve(base), Declaration):
                return True
    return False


def _variables(scope: ast.AST) -> set[str]:
    """Those that a function or a comprehension binds itself."""
    names = set()
    waiting = list(ast.iter_child_nodes(scope))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif not isinstance(node, _SCOPES):
            waiting += ast.iter_child_nodes(node)
    return names


def _table_in(statement: ast.stmt) -> ast.Dict | None:
    """The dictionary that it assigns, if all of its keys are plain strings."""
    if not isinstance(statement, ast.Assign) or not isinstance(statement.value, ast.Dict):
        return None
    table = statement.value
    return table if len(_keys(table)) == len(table.keys) else None


def _keys(table: ast.Dict) -> list[str]:
    constants = (key.value for key in table.keys if isinstance(key, ast.Constant))
    return [key for key in constants if isinstance(key, str)]


def _alias_in(import_line: str) -> ast.alias:
    statement = ast.parse(import_line).body[0]
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    return statement.names[0]


def _rename(taken: _Taken, name: str) -> None:
    for use in taken.uses:
        use.id = name
    if isinstance(taken.statement, ast.Assign):
        taken.statement.targets = [ast.Name(name, ast.Store())]
    elif isinstance(taken.statement, ast.FunctionDef | ast.ClassDef):
        taken.statement.name = name


def _source(taken: _Taken) -> str:
    """Without the parts that nothing has asked for."""
    statement = taken.statement
    if isinstance(statement, ast.ClassDef):
        unused = list(taken.unused_methods.values())
        statement.body = [line for line in statement.body if line not in unused] or [ast.Pass()]
    elif table := _table_in(statement):
        entries = dict(zip(_keys(table), table.values, strict=True))
        used = [key for key in entries if key not in taken.unused_entries]
        table.keys = [ast.Constant(key) for key in used]
        table.values = [entries[key] for key in used]
    return ast.unparse(ast.fix_missing_locations(statement))
