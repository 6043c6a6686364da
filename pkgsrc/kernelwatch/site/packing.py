"""The pages' data as scripts, since a page that is opened from disk may not fetch JSON.

What repeats is written once, in a list. In the tree a string is a position in that list, and an
object is {the position of its keys: its values}. static/unpack.js undoes this.
"""

from __future__ import annotations

from typing import Any

from kernelwatch.site.exports import Numbering, to_json

_CONTAINERS = (dict, list, tuple)


def script(name: str, data: object) -> str:
    shared = Numbering()
    seen: set[tuple[Any, ...]] = set()

    def pack(node: Any) -> Any:
        if isinstance(node, str):
            return str(shared(node))
        if isinstance(node, dict):
            return {shared(tuple(node)): [pack(value) for value in node.values()]}
        if not isinstance(node, _CONTAINERS):
            return node
        kinds = set(map(type, node))
        # True equals 1, so a list of flags could be taken for one of numbers.
        if bool not in kinds and not any(issubclass(kind, _CONTAINERS) for kind in kinds):
            if (flat := tuple(node)) in seen:
                return str(shared(flat))
            seen.add(flat)
            if not any(issubclass(kind, str) for kind in kinds):
                return node
        return [pack(item) for item in node]

    tree = pack(data)
    return f"const {name} = unpack({to_json(list(shared.values))}, {to_json(tree)});"
