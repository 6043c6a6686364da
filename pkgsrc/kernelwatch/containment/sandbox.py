"""Choosing the best protection that this machine allows, and starting commands under it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.containment import copies, landlock, ownership, scratch
from kernelwatch.containment.plan import Edits, Protection, SandboxPlan
from kernelwatch.containment.scratch import Scratch
from kernelwatch.containment.trees import Refused, Tree
from kernelwatch.errors import UserError
from kernelwatch.system import commands

_MANY_FILES, _MANY_BYTES = 10_000, 1e9
_OFFLINE = {
    "WANDB_MODE": "offline",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_LACKS_NETWORK = re.compile(
    r"Network is unreachable|name resolution|Name or service not known|Could not resolve host"
    r"|Connection refused|ConnectionError|ConnectError|URLError|gaierror|offline.?mode"
    r"|couldn't connect|LocalEntryNotFound|connect(: | .*)Permission denied",
    re.IGNORECASE,
)
_REFUSED_WRITE = re.compile(
    r"Permission denied|Read-only file system|cannot be opened"
    r"|Invalid cross-device link|readonly database|unable to open database"
)
_PATH_IN_A_MESSAGE = re.compile(
    r"(?:denied|system|link): '([^'\n]+)'"
    r"|File (.+) cannot be opened|: ([^:\n]+): (?:Permission denied|Read-only)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Permissions:
    """What the user has opened on purpose."""

    writable: tuple[Path, ...] = ()
    network: bool = False
    unprotected: bool = False


class Sandbox:
    def __init__(self, space: Scratch, project: Path, permissions: Permissions) -> None:
        self._space, self._project, self._permissions = space, project, permissions
        self._writable = tuple(map(_existing, permissions.writable))
        likely = [Path.cwd(), Path.home(), space.folder, Path("/var/tmp"), *self._writable]
        self._places_to_write = ownership.places_to_write(likely)
        self.protection = Protection.LAYERS
        if refusal := self._refusal_of_layers():
            self._fall_back(refusal)

    def new_folder(self) -> Path:
        """It is removed when the check ends."""
        return Path(tempfile.mkdtemp(dir=self._space.folder))

    def start(
        self,
        words: Sequence[str],
        env: Mapping[str, str],
        output: Path,
        *,
        shared: Sequence[Path] = (),
        edits: Edits | None = None,
    ) -> Tree:
        """The command can also write to `output`, which gets what it prints, and to `shared`."""
        edits = edits or Edits()
        self._require_apart(edits)
        plan = SandboxPlan(
            self.protection,
            tuple(words),
            dict(env) if self._permissions.network else {**env, **_OFFLINE},
            self._project,
            Path.cwd(),
            self.new_folder(),
            output,
            (*self._writable, output, *(path.resolve() for path in shared)),
            self._permissions.network,
            edits,
            (*self._places_to_write, *_real_folders_of(edits)),
        )
        return Tree(plan, self._space.lease)

    def can_add(self, path: Path) -> bool:
        """Whether an edit can put a file there, outside the project."""
        is_opened = any(path.is_relative_to(opened) for opened in self._writable)
        has_layers = self.protection is Protection.LAYERS
        return has_layers and not is_opened and os.access(path.parent, os.W_OK)

    def cure_for(self, failure: str, path: str = "") -> str:
        """The option that may cure it, if the protection may have caused it.

        `path` is the file that the failure is about, if that is known.
        """
        if not self._permissions.network and _LACKS_NETWORK.search(failure):
            return (
                "A check has no network. Run the command once by hand, so that it has what it"
                " downloads, or add --network."
            )
        if os.strerror(errno.EOVERFLOW) in failure:
            return (
                "Only files of your own user and current group can be changed in a check. If this"
                " folder is another group's, run `newgrp GROUP` first, or else use --writable."
            )
        if self.protection is Protection.COPY or not _REFUSED_WRITE.search(failure):
            return ""
        path = path or _path_in(copies.without_root(failure))
        if not path:
            return "The check may have refused a write. --writable PATH lets it really happen."
        real = Path(path).resolve()
        return (
            f"The check refused a write to {real}. Point the command's output into the working"
            " folder. Or, if every start may really overwrite what is there, add"
            f" --writable {real.parent}"
        )

    def _require_apart(self, edits: Edits) -> None:
        for path in (*edits.written, *edits.removed):
            for opened in self._writable:
                if path.is_relative_to(opened):
                    raise UserError(
                        f"--writable {opened} holds {path.name}, which must differ between the"
                        " sides. Name a folder that has only the command's output."
                    )

    def _refusal_of_layers(self) -> str:
        tree = self.start(["/bin/sh", "-c", ""], {}, self.new_folder())
        try:
            status = tree.exit_status()
        except Refused as refusal:
            return str(refusal)
        finally:
            tree.close()
        return f"exit status {status}" if status else ""

    def _fall_back(self, refusal: str) -> None:
        try:
            guards_network = landlock.can_refuse_connections()
        except OSError:
            if not self._permissions.unprotected:
                raise UserError(
                    f"Your files cannot be protected here: this kernel refuses namespaces"
                    f" ({refusal}) and has no Landlock. With --unprotected the command runs in a"
                    " copy of this folder, and what it writes elsewhere really happens."
                ) from None
            self.protection = Protection.COPY
            limits = "Nothing protects the files outside it, and the network is open."
        else:
            self.protection = Protection.GUARDED_COPY
            limits = "Writes outside it are refused."
            if not guards_network and not self._permissions.network:
                limits += " This kernel cannot close the network."
        _announce(
            f"Namespaces are refused here, so each side runs in a copy of {self._project}. {limits}"
        )
        self._require_room()

    def _require_room(self) -> None:
        count, size = copies.files_and_bytes(self._project, self._writable)
        needed = 2 * size
        if count > _MANY_FILES or size > _MANY_BYTES:
            _announce(
                f"Each start copies {count:,} files of {size / 1e9:.1f} GB, which takes a while."
                " To spare that, move the data elsewhere and leave a symbolic link."
            )
        if needed > shutil.disk_usage(self._space.folder).free:
            raise UserError(
                f"The copies take {needed / 1e9:.1f} GB, which {self._space.folder.parent} does not"
                " have. Point TMPDIR at a larger disk, or move the data elsewhere and leave a"
                " symbolic link."
            )


@contextlib.contextmanager
def opened(project: Path, permissions: Permissions) -> Iterator[Sandbox]:
    """`project` is the working folder, or one above it. Each tree must be closed in the block."""
    with scratch.opened() as space:
        yield Sandbox(space, project, permissions)


def _announce(message: str) -> None:
    commands.announce("\n  ".join(textwrap.wrap(message, 87, break_long_words=False)))


def _path_in(failure: str) -> str:
    """The last that it names, or empty."""
    named = [path for found in _PATH_IN_A_MESSAGE.findall(failure) for path in found if path]
    return named[-1] if named else ""


def _real_folders_of(edits: Edits) -> set[Path]:
    folders = {path.parent for path in (*edits.written, *edits.removed)}
    return {folder for folder in folders if folder.is_dir() and folder == folder.resolve()}


def _existing(path: Path) -> Path:
    """A folder that is not there yet is made, since only what exists can be opened."""
    real = path.expanduser().resolve()
    if not real.exists() and real.suffix:
        raise UserError(f"--writable {path} does not exist. Create it, or name its folder.")
    if not real.exists():
        real.mkdir(parents=True)
    return real
