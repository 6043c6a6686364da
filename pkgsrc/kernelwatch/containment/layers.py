"""A view of all files in which every write lands in a layer that is thrown away.

The view is a new root folder, in which an overlayfs lies over each mounted file system. Every file
keeps its path, and nothing is copied until it is written to.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import shutil
import socket
import stat
from pathlib import Path

from kernelwatch.containment import copies, edits, linux
from kernelwatch.containment.plan import Edits, SandboxPlan

_PROC, _SYS, _DEV, _SHARED_MEMORY = Path("/proc"), Path("/sys"), Path("/dev"), Path("/dev/shm")
_LARGEST_COPY = 100e6  # bytes; see `_View._show_file`


def enter_namespaces(*, has_network: bool) -> bool:
    """Return whether that took a user namespace. The next child is the first of its own pids."""
    flags = linux.NEW_MOUNTS | linux.NEW_IPC | linux.NEW_PIDS
    if not has_network:
        flags |= linux.NEW_NETWORK
    with contextlib.suppress(PermissionError):
        linux.call("unshare", flags)
        return False
    user, group = os.getuid(), os.getgid()
    linux.call("unshare", flags | linux.NEW_USER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def enter_view(plan: SandboxPlan, *, in_user_namespace: bool) -> None:
    linux.make_mounts_private()
    view = _View(plan, in_user_namespace)
    view.show(Path("/"))
    if view.is_read_only(plan.working_folder) and os.access(plan.working_folder, os.W_OK):
        raise OSError(f"overlayfs cannot lie over {plan.working_folder}")
    edits.apply(plan.edits, view.root)
    if not plan.has_network:
        linux.start_loopback()
        view.lead_host_name_to_loopback()
    for path in sorted(plan.writable):  # last, so that no edit reaches a real file
        linux.bind(path, view.place_of(path))
    os.chroot(view.root)
    os.chdir(plan.working_folder)


class _View:
    def __init__(self, plan: SandboxPlan, in_user_namespace: bool) -> None:
        self._plan, self._in_user_namespace = plan, in_user_namespace
        self._mount_points = _mount_points()
        self._numbers = itertools.count()
        self._store = plan.private
        if not self._can_hold_layers():  # as NFS and another overlayfs cannot
            linux.mount("tmpfs", self._store)
        self.root = self._new_folder(self._store)

    def place_of(self, path: Path) -> Path:
        return copies.place_of(path, self.root)

    def is_read_only(self, path: Path) -> bool:
        return _is_read_only(self.place_of(path))

    def show(self, folder: Path) -> None:
        """Put it into the view, with all that is mounted below it."""
        place = self.place_of(folder)
        below = self._nearest_mounts_below(folder)
        if folder == _PROC:
            linux.mount("proc", place)
        elif folder in (_SYS, _DEV):
            linux.bind_read_only(folder, place)  # a device can still be written to
            if _SHARED_MEMORY.parent == folder and _SHARED_MEMORY.is_dir():
                self._show_shared_memory()
        elif not _is_read_only(folder) and self._try_overlay(folder, place, self._store):
            self._show_each(below)
        elif below and not _is_read_only(folder):
            self._rebuild(folder, below)
        else:
            linux.bind_read_only(folder, place)
            self._show_each(below)

    def _show_each(self, paths: list[Path]) -> None:
        for path in paths:
            # What cannot be reached stays out of the view, and so cannot be written to.
            try:
                mode = path.lstat().st_mode
            except OSError:
                continue
            place = self.place_of(path)
            if stat.S_ISDIR(mode):
                place.mkdir(parents=True, exist_ok=True)
                self.show(path)
            elif stat.S_ISLNK(mode):
                place.symlink_to(path.readlink())
            elif stat.S_ISREG(mode):
                self._show_file(path)

    def _rebuild(self, folder: Path, mounts_below: list[Path]) -> None:
        """Entry by entry: in a user namespace, no overlay can lie over a folder with mounts."""
        try:
            entries = set(folder.iterdir())
        except PermissionError:  # it may still be passed through, as /home often can
            known = [*mounts_below, *self._plan.places_to_write, *self._plan.writable]
            on_the_way = {path for one in known for path in (one, *one.parents)}
            entries = {path for path in on_the_way if path.parent == folder}
        linux.bind(self._new_folder(self._store), self.place_of(folder))
        self._show_each(sorted(entries))

    def _show_file(self, path: Path) -> None:
        """A lone file can have no overlay. It is copied if it may be written to, and is small."""
        place = self.place_of(path)
        is_small = path.stat().st_size <= _LARGEST_COPY
        if is_small and os.access(path, os.R_OK | os.W_OK) and os.access(place.parent, os.W_OK):
            shutil.copy2(path, place)
            return
        if not place.exists():
            place.touch()
        linux.bind_read_only(path, place)

    def _show_shared_memory(self) -> None:
        """Its layer is in memory too, and as large as the real one."""
        store = self._new_folder(self._store)
        linux.mount("tmpfs", store, f"size={shutil.disk_usage(_SHARED_MEMORY).total}")
        place = self.place_of(_SHARED_MEMORY)
        if not self._try_overlay(_SHARED_MEMORY, place, store):
            linux.bind(store, place)

    def lead_host_name_to_loopback(self) -> None:
        """torchrun's ranks find each other by it."""
        hosts = self._new_folder(self._store) / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n")
        real = Path("/etc/hosts").resolve()
        if real.exists():
            linux.bind(hosts, self.place_of(real))
        else:
            edits.apply(Edits({real: hosts}), self.root)

    def _can_hold_layers(self) -> bool:
        empty, place = self._new_folder(self._store), self._new_folder(self._store)
        return self._try_overlay(empty, place, self._store) and not _is_read_only(place)

    def _try_overlay(self, folder: Path, place: Path, store: Path) -> bool:
        upper, work = self._new_folder(store), self._new_folder(store)
        self._prepare_upper(folder, upper)
        # By their descriptors, since a comma or a colon in a path would end the option.
        lower_fd, upper_fd, work_fd = (os.open(path, os.O_PATH) for path in (folder, upper, work))
        options = [
            f"lowerdir=/proc/self/fd/{lower_fd}",
            f"upperdir=/proc/self/fd/{upper_fd}",
            f"workdir=/proc/self/fd/{work_fd}",
            "volatile",  # or its end would wait until the whole disk is synchronised
            "userxattr" if self._in_user_namespace else "redirect_dir=on",
        ]
        try:
            linux.mount("overlay", place, ",".join(options))
        except OSError:
            return False
        finally:
            for descriptor in (lower_fd, upper_fd, work_fd):
                os.close(descriptor)
        return True

    def _prepare_upper(self, folder: Path, upper: Path) -> None:
        """`ownership.py` says why some folders are made beforehand."""
        upper.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        if not self._in_user_namespace:
            return
        for path in self._plan.places_to_write:
            if path.is_relative_to(folder):
                (upper / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)

    def _nearest_mounts_below(self, folder: Path) -> list[Path]:
        below = {point for point in self._mount_points if folder in point.parents}
        return sorted(point for point in below if below.isdisjoint(point.parents))

    def _new_folder(self, parent: Path) -> Path:
        folder = parent / str(next(self._numbers))
        folder.mkdir()
        return folder


def _mount_points() -> set[Path]:
    """The kernel writes a space in a path as an octal escape."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return {Path(os.fsdecode(codecs.escape_decode(line.split()[4])[0])) for line in lines}


def _is_read_only(path: Path) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
