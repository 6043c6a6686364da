"""The outline of a pickle, from its disassembly. Nothing in it is imported, called or built."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import Any

from kernelwatch.errors import UserError

_MOST_STEPS = 10**6
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("INT", "LONG", "FLOAT", "UNICODE", "STRING", "BYTES", "BYTEARRAY")
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "TUPLE": None}
_EMPTY = {"EMPTY_DICT": "dict", "EMPTY_LIST": "list", "EMPTY_SET": "set"}


@dataclass(eq=False)
class Node:
    """An object that the pickle describes."""

    name: str  # of the class or function that would make it
    arguments: Any = ()
    items: dict[str, Any] = field(default_factory=dict)  # those with a text for a key
    others: list[Any] = field(default_factory=list)  # its elements, and its state


def outline(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def take(count: int | None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        taken = stack[start:]
        del stack[start:]
        return taken

    try:
        for step, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            name: str = opcode.name
            value: Any = argument
            if step > _MOST_STEPS:
                raise UserError("it holds far more than a graph. Save the edge index alone")
            if "PUT" in name or name == "MEMOIZE":
                memo[len(memo) if value is None else value] = stack[-1]
            elif "GET" in name:
                stack.append(memo[value])
            elif name in _CONSTANTS or any(word in name for word in _LITERALS):
                stack.append(_CONSTANTS.get(name, value))
            elif name in _EMPTY:
                stack.append(Node(_EMPTY[name]))
            elif name == "MARK":
                marks.append(len(stack))
            elif name in _TUPLES:
                stack.append(tuple(take(_TUPLES[name])))
            elif name in ("GLOBAL", "STACK_GLOBAL"):
                stack.append(Node(".".join(value.split() if value else take(2))))
            elif name in ("REDUCE", "NEWOBJ"):
                maker, arguments = take(2)
                stack.append(Node(maker.name, arguments))
            elif name == "BINPERSID":
                stack.append(Node("storage", stack.pop()))
            elif name in ("SETITEM", "SETITEMS"):
                flat = take(2 if name == "SETITEM" else None)
                pairs = zip(flat[::2], flat[1::2], strict=True)
                for key, item in pairs:
                    if isinstance(key, str):
                        stack[-1].items[key] = item
                    else:
                        stack[-1].others.append(item)
            elif name in ("APPEND", "APPENDS", "ADDITEMS", "BUILD"):
                more = take(None if name.endswith("S") else 1)
                stack[-1].others.extend(more)
            elif name not in ("PROTO", "FRAME", "STOP"):
                raise ValueError(f"torch does not write {name}")
        return stack[-1]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"its table of contents is damaged ({error})") from None


def nodes(root: Any) -> list[Node]:
    """Each once, however they refer to each other."""
    found, seen, waiting = [], set(), [root]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Node | tuple) and id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, Node):
                found.append(item)
                waiting += [item.arguments, *item.items.values(), *item.others]
            else:
                waiting += item
    return found
