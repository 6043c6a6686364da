"""The packages and settings in which two sides differ, and how one can take the other's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernelwatch.environments import distributions
from kernelwatch.environments.distributions import InstalledPackage
from kernelwatch.environments.moves import Moves
from kernelwatch.measure import libraries
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted
from kernelwatch.watcher.messages import Setting

_ABSENT = "none"  # in place of a version
_OURS = ("kernelwatch", "asv-runner", "memray")  # which the check itself brings along
_BUILD_FACTS = {"python": "Python", "blas": "BLAS", "cuda": "CUDA"}  # by their keys in a provenance


@dataclass(frozen=True)
class SeenEnvironment:
    """What a run has shown of one side."""

    provenance: Mapping[str, str]
    folders: Sequence[str]  # in which it finds packages
    imported: Mapping[str, str]  # its outermost modules, with the folder of each if that is known
    settings: Mapping[str, Setting] = field(default_factory=dict)
    has_failed: bool = False  # so it may have been about to import more

    @cached_property
    def installed(self) -> dict[str, InstalledPackage]:
        found = distributions.installed_in(self.folders)
        return {name: package for name, package in found.items() if name not in _OURS}

    @cached_property
    def used(self) -> set[str]:
        """The names of the packages that it has imported, at any remove."""
        packages = self.installed.values()
        return {package.name for package in packages if package.modules & self.imported.keys()}

    def has_module(self, module: str) -> bool:
        return any(module in package.modules for package in self.installed.values())

    def unloaded_extensions(self) -> list[str]:
        """Those of PyG that are installed, and that it does without."""
        unused = (one.extension for one in self.settings.values() if one.value == "off")
        return [libraries.label(module) for module in unused if self.has_module(module)]


@dataclass(frozen=True)
class PackageDifference:
    name: str
    old: InstalledPackage | None = field(compare=False)
    new: InstalledPackage | None = field(compare=False)

    @property
    def undoing(self) -> str:
        """What the later side needs in order to be like the earlier one, after the word "with"."""
        if self.old is None:
            return f"{self.name} uninstalled"
        if self.new and self.new.version == self.old.version:
            return f"the other side's build of {self.name} {self.old.version}"
        return f"{self.name}=={self.old.version}"

    def versions(self) -> tuple[str, str]:
        old, new = self.old, self.new
        if old and new and old.version == new.version:
            return f"{old.version} (build {old.build})", f"{new.version} (build {new.build})"
        return old.version if old else _ABSENT, new.version if new else _ABSENT


@dataclass(frozen=True)
class SettingDifference:
    name: str
    old: Setting | None  # None for a variable that is not set
    new: Setting | None

    @property
    def is_variable(self) -> bool:
        return any(side.is_variable for side in (self.old, self.new) if side)

    @property
    def can_move(self) -> bool:
        return self.is_variable or bool(self.old and self.old.statement)

    @property
    def undoing(self) -> str:
        if self.old is None:
            return f"{self.name} unset"
        return self.old.statement or redacted(f"{self.name}={self.old.value}")

    @property
    def text(self) -> str:
        was, now = (_shown(side) for side in (self.old, self.new))
        return redacted(f"{self.name} {was} → {now}")


Difference = PackageDifference | SettingDifference


def _shown(setting: Setting | None) -> str:
    if setting is None:
        return "unset"
    if setting.is_variable:
        return setting.value
    return {"True": "on", "False": "off"}.get(setting.value, setting.value)


class Differences:
    def __init__(self, old: SeenEnvironment, new: SeenEnvironment) -> None:
        self._old, self._new = old, new
        self._of_all_packages = {}
        for name in sorted(old.installed.keys() | new.installed.keys()):
            was, now = old.installed.get(name), new.installed.get(name)
            if not (was and was.is_same_as(now)):
                self._of_all_packages[name] = PackageDifference(name, was, now)
        self._used = old.used | new.used

    @property
    def packages(self) -> list[PackageDifference]:
        """Of those that either side has imported."""
        return [one for name, one in self._of_all_packages.items() if name in self._used]

    @property
    def settings(self) -> list[SettingDifference]:
        old, new = self._old.settings, self._new.settings
        if not old or not new:  # a side has failed before it could be asked
            return []
        found = []
        for name in {**old, **new}:
            one = SettingDifference(name, old.get(name), new.get(name))
            is_known = one.is_variable or (name in old and name in new)
            if is_known and _shown(one.old) != _shown(one.new):
                found.append(one)
        return found

    def build_facts(self) -> list[str]:
        """Those that differ, of what comes with an interpreter or with a build of torch."""
        was, now = self._old.provenance, self._new.provenance
        differing = (
            key for key in _BUILD_FACTS if key in was and was[key] != now.get(key, was[key])
        )
        return [f"{_BUILD_FACTS[key]} {was[key]} → {now[key]}" for key in differing]

    def provenances(self) -> tuple[dict[str, str], dict[str, str]]:
        """Of the two sides, with the version of every package that either has imported."""
        was, now = dict(self._old.provenance), dict(self._new.provenance)
        for name in self._used:
            key = libraries.library_by_distribution(name).module
            if key in was and key in now and was[key] != now[key]:
                continue  # as the imported modules themselves have it
            if name in self._of_all_packages:
                was[key], now[key] = self._of_all_packages[name].versions()
            else:
                was.setdefault(key, self._old.installed[name].version)
                now.setdefault(key, was[key])
        return was, now

    def movable(self) -> list[Difference]:
        """In the order in which they are tried as a cure: what drags fewest others along first."""
        settings = sorted(self.settings, key=lambda one: not one.is_variable)
        packages = [one for one in self._suspected_packages() if self._can_move(one)]
        packages.sort(key=lambda one: (len(self._with_companions([one])), one.name != "torch"))
        return [*(one for one in settings if one.can_move), *packages]

    def unmovable(self) -> list[str]:
        """In words."""
        fixed = [one for one in self.packages if not self._can_move(one)]
        return [
            *("{} {} → {}".format(one.name, *one.versions()) for one in fixed),
            *self.build_facts(),
            *(one.text for one in self.settings if not one.can_move),
        ]

    def companions(self, chosen: Collection[object]) -> list[PackageDifference]:
        """The imported packages that have to move with these."""
        moved = self._with_companions(chosen)
        return [one for one in moved if one not in chosen and one.name in self._used]

    def moves(self, chosen: Collection[object]) -> tuple[Moves, list[Overlay]]:
        """What undoes these on the later side, and what must be installed for it beside that."""
        moves, installed = Moves(), []
        for one in chosen:
            if isinstance(one, SettingDifference) and one.is_variable:
                moves.variables[one.name] = one.old.value if one.old else None
            elif isinstance(one, SettingDifference) and one.old:
                moves.statements.append(one.old.statement)
        for package in self._with_companions(chosen):
            if package.old is None:
                assert package.new
                own = (name for name in package.new.modules if not self._old.has_module(name))
                moves.hidden_modules += sorted(own)
            elif self._can_borrow(package.old):
                self._borrow(package.old, moves)
            else:
                installed.append(Overlay(package.name, package.old.version))
        return moves, installed

    def _suspected_packages(self) -> list[PackageDifference]:
        """A side that has crashed may have done so in the import of a package that only it has."""
        if not self._new.has_failed:
            return self.packages
        every = self._of_all_packages.values()
        return [one for one in every if one.name in self._used or one.old is None]

    def _borrow(self, package: InstalledPackage, moves: Moves) -> None:
        moves.metadata_folders[package.name] = str(package.metadata_folder)
        for module in package.modules:
            seen_in = self._old.imported.get(module)  # elsewhere, for an editable installation
            moves.module_folders[module] = seen_in or str(package.folder_of(module))

    def _can_borrow(self, package: InstalledPackage) -> bool:
        """Compiled code works only under the minor release of Python that it was built for."""
        pythons = (side.provenance.get("python", "") for side in (self._old, self._new))
        minors = {python.rpartition(".")[0] for python in pythons if python}
        return len(minors) < 2 or not package.is_compiled

    def _can_move(self, difference: PackageDifference) -> bool:
        """What cannot be borrowed is installed anew, but torch is too large for that."""
        for one in self._with_companions([difference]):
            if one.name == "torch" and one.old and not self._can_borrow(one.old):
                return False
        return True

    def _with_companions(self, chosen: Iterable[object]) -> list[PackageDifference]:
        """The packages among these, and those without which their requirements would be unmet."""
        moved = {one.name: one for one in chosen if isinstance(one, PackageDifference)}
        while further := self._unsatisfied(moved.keys()):
            moved.update({name: self._of_all_packages[name] for name in sorted(further)})
        return list(moved.values())

    def _unsatisfied(self, moved: Collection[str]) -> set[str]:
        """The packages that are still the later side's, and that clash with a moved one."""

        def in_use(name: str) -> InstalledPackage | None:
            return (self._old if name in moved else self._new).installed.get(name)

        clashing = set()
        for name in {*moved, *self._used}:
            package = in_use(name)
            if package is None:
                continue
            for needed in _unmet_requirements(package, in_use):
                if (name in moved) != (needed in moved):
                    clashing |= {name, needed}
            is_built_against_torch = libraries.library_by_distribution(name).compiled
            if is_built_against_torch and (name in moved) != ("torch" in moved):
                clashing |= {name, "torch"}
        return (clashing - set(moved)) & self._of_all_packages.keys()


def _unmet_requirements(
    package: InstalledPackage, in_use: Callable[[str], InstalledPackage | None]
) -> list[str]:
    unmet = []
    for requirement in package.requirements:
        name = canonicalize_name(requirement.name)
        found = in_use(name)
        if found is None or not _satisfies(found.version, requirement):
            unmet.append(str(name))
    return unmet


def _satisfies(version: str, requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True
