"""Which GPU the cases will run on, found without starting its driver in this process."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError

ORDER, BY_BUS = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"  # under which CUDA counts as nvidia-smi does
_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_AMD = 0x1002
_MIG_LINE = re.compile(r"\s+MIG (\S+) +Device +\d+: \(UUID: (\S+)\)")


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    slice: str = ""  # a MIG profile, such as 1g.10gb


def description() -> str:
    """The kind of card in use, with the number of them in the machine. Empty without one."""
    card = in_use()
    if card is None:
        return ""
    if card.slice:
        return f"{card.name} MIG {card.slice}"
    count = [other.name for other in _nvidia() or _amd()].count(card.name)
    return card.name if count == 1 else f"{count}x {card.name}"


def in_use() -> Card | None:
    """The first visible one, which every case but all-reduce runs on."""
    if cards := _nvidia():
        return _nvidia_in_use(cards)
    cards = _visible(_amd(), "ROCR_VISIBLE_DEVICES")
    variable = "HIP" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA"
    return next(iter(_visible(cards, f"{variable}_VISIBLE_DEVICES")), None)


def query(field: str) -> str | None:
    """What nvidia-smi says of the card in use."""
    card = in_use()
    if card is None:
        return None
    return dict(zip(_query("uuid"), _query(field))).get(card.uuid)


def is_shared() -> bool:
    """Whether any process is computing on the card in use. A MIG slice has its own units."""
    card = in_use()
    return bool(card and not card.slice and card.uuid in _query("gpu_uuid", table="compute-apps"))


def _visible(cards: list[Card], variable: str) -> list[Card]:
    """Each entry is an index or the start of a UUID. One that is neither ends the list."""
    if variable not in os.environ:
        return cards
    chosen = []
    for entry in map(str.strip, os.environ[variable].split(",")):
        named = [c for at, c in enumerate(cards) if entry == str(at) or _starts_uuid(entry, c.uuid)]
        if len(named) != 1:
            break
        chosen += named
    return chosen


def _starts_uuid(entry: str, uuid: str) -> bool:
    return entry[:4] in ("GPU-", "MIG-") and uuid.startswith(entry)


def _nvidia_in_use(cards: list[Card]) -> Card | None:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    slices = _slices(cards)
    if first.startswith("MIG-"):
        return next((card for uuid, card in slices.items() if _starts_uuid(first, uuid)), None)
    mixed = len({card.name for card in cards}) > 1
    if mixed and first.isdigit() and os.environ.get(ORDER, BY_BUS) != BY_BUS:
        raise UserError(
            f"This machine has several kinds of GPU, and with {ORDER}={os.environ[ORDER]} an index"
            " does not say which is used. Unset it, or put a UUID in CUDA_VISIBLE_DEVICES."
        )
    visible = _visible(cards, "CUDA_VISIBLE_DEVICES")
    # CUDA takes the first slice of a visible card that is divided, ahead of any whole card.
    for card in visible:
        for part in slices.values():
            if part.uuid == card.uuid:
                return part
    return visible[0] if visible else None


def _nvidia() -> list[Card]:
    return [Card(name, uuid) for name, uuid in zip(_query("name"), _query("uuid"))]


def _slices(cards: list[Card]) -> dict[str, Card]:
    """By their own UUIDs. nvidia-smi lists each under its card."""
    slices, parent = {}, None
    for line in _nvidia_smi("-L"):
        if (match := _MIG_LINE.match(line)) and parent:
            slices[match[2]] = Card(parent.name, parent.uuid, match[1])
        else:
            parent = next((card for card in cards if card.uuid in line), None)
    return slices


def _query(field: str, table: str = "gpu") -> list[str]:
    lines = _nvidia_smi(f"--query-{table}={field}", "--format=csv,noheader,nounits")
    return [line.strip() for line in lines]


def _nvidia_smi(*arguments: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    return [] if done.returncode else done.stdout.splitlines()


def _amd() -> list[Card]:
    """From the kernel, since torch's ROCm builds bring none of ROCm's tools."""
    cards = []
    for path in sorted(_AMD_NODES.glob("*/properties"), key=lambda path: int(path.parent.name)):
        with contextlib.suppress(OSError):  # a container hides the cards that it was not given
            node = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", path.read_text())}
            if node.get("vendor_id") == _AMD and node.get("simd_count"):
                major, rest = divmod(node.get("gfx_target_version", 0), 10_000)
                target = f"gfx{major}{rest // 100:x}{rest % 100:x}"
                name = f"AMD {target} {node['device_id']:04x} {node['simd_count']} SIMDs"
                cards.append(Card(name, f"GPU-{node.get('unique_id', 0):016x}"))
    return cards
