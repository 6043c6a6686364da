"""A set of remedies as a side: the user's own command, which sees edited copies of some files."""

from __future__ import annotations

import dataclasses
import os
import shutil

from kernelwatch.containment.plan import Edits
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.environments import runtime
from kernelwatch.environments.moves import Moves
from kernelwatch.remedies import changes
from kernelwatch.remedies.changes import ChangedScript
from kernelwatch.remedies.remedy import RemedySet, in_order
from kernelwatch.watcher import messages


def changed_script(remedies: RemedySet) -> ChangedScript:
    return changes.combined(change for remedy in in_order(remedies) for change in remedy.changes)


class RemedySides:
    """They share the compilers' caches, so that what one set has compiled serves the next."""

    def __init__(self, sandbox: Sandbox, as_it_is: Launch, *, has_tunedops: bool) -> None:
        self._sandbox = sandbox
        env = dict(as_it_is.env)
        if not has_tunedops:
            folder = sandbox.new_folder()
            (folder / "tunedops").symlink_to(runtime.package_dir("tunedops"))
            for name in ("PYTHONPATH", messages.PATH_VARIABLE):
                env[name] += os.pathsep + str(folder)
        self.as_it_is = dataclasses.replace(as_it_is, env=env)

    def launch(self, remedies: RemedySet) -> Launch:
        script, copies = changed_script(remedies), {}
        for file, edited in script.files.items():
            copies[file.path] = self._sandbox.new_folder() / file.path.name
            copies[file.path].write_bytes(edited.contents)
            shutil.copymode(file.path, copies[file.path])
        moves = Moves()
        for lines in script.to_paste:
            statements = moves.model_statements if lines.is_about_model else moves.statements
            statements.append(lines.statement)
        env = dict(self.as_it_is.env)
        return dataclasses.replace(
            self.as_it_is,
            env=moves.applied_to(env) if script.to_paste else env,
            edits=self.as_it_is.edits | Edits(copies),
        )
