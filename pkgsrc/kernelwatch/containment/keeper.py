"""The program that runs one contained command, and outlives a check that is killed.

    the check ── keeper ── starter ── the command, and all that it starts

The keeper reads its `Plan` from standard input. When that closes, for whatever reason, or when the
command ends, it kills every process below it. The starter sets the protection up, and writes to
standard output the command's exit status, or the reason why it could not be started.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import select
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from kernelwatch.containment import copies, edits, landlock, layers, linux, shared_memory
from kernelwatch.containment.plan import Protection, SandboxPlan
from kernelwatch.measure.serving import host
from kernelwatch.measure.users_code import children

COPY_VARIABLE = "KERNELWATCH_COPY"  # tells the command the project, and where its copy lies
_LOOK_SECONDS = 0.2  # between two looks at the real /dev/shm


def outlast_signals() -> None:
    """A scheduler signals all of a job's processes. Unlike SIG_IGN, a handler is not inherited."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], lambda *_: None)


def main() -> None:
    outlast_signals()
    plan: SandboxPlan = pickle.load(sys.stdin.buffer)
    linux.adopt_orphans()
    in_user_namespace, leftovers = False, None
    if plan.protection is Protection.LAYERS:
        try:
            in_user_namespace = layers.enter_namespaces(has_network=plan.has_network)
        except OSError as error:
            _report(refusal=str(error))
    else:
        leftovers = shared_memory.Leftovers()
    starter_has_ended, held_by_starter = os.pipe()
    if not os.fork():
        _start(plan, in_user_namespace)
    os.close(held_by_starter)
    while not select.select([sys.stdin, starter_has_ended], [], [], _LOOK_SECONDS)[0]:
        if leftovers:
            leftovers.look(children.descendants())
    if leftovers:
        leftovers.look(children.descendants())
    _kill_descendants()
    if leftovers:
        leftovers.remove()


def _kill_descendants() -> None:
    """One may fork meanwhile, so this goes on until no child is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in children.descendants():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def _start(plan: SandboxPlan, in_user_namespace: bool) -> NoReturn:
    try:
        host.die_with_parent()
        linux.adopt_orphans()
        with contextlib.suppress(OSError):  # if memory runs out, the kernel is to pick the command
            Path("/proc/self/oom_score_adj").write_text("1000")
        words, env = list(plan.words), dict(plan.env)
        if plan.protection is Protection.LAYERS:
            layers.enter_view(plan, in_user_namespace=in_user_namespace)
        else:
            words, env = _enter_copy(plan)
        with (plan.output / "stdout").open("wb") as out, (plan.output / "stderr").open("wb") as err:
            command = subprocess.Popen(
                words, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
            )
    except Exception as error:
        _report(refusal=str(error))
    while True:
        pid, status = os.wait()  # of orphans too
        if pid == command.pid:
            _report(status=os.waitstatus_to_exitcode(status))


def _enter_copy(plan: SandboxPlan) -> tuple[list[str], dict[str, str]]:
    """Return the command's words and variables, as they must be in the copy."""
    root, temporary = plan.private / copies.ROOT, plan.private / "tmp"
    temporary.mkdir()
    copies.make(plan.project, root, plan.writable)
    edits.apply(plan.edits, root)
    os.chdir(copies.place_of(plan.working_folder, root))
    if plan.protection is Protection.GUARDED_COPY:
        writable = [plan.private, *plan.writable]
        if shared_memory.FOLDER.is_dir():
            writable.append(shared_memory.FOLDER)
        landlock.restrict(writable, has_network=plan.has_network)
    words = [copies.led_into_copy(word, plan.project, root) for word in plan.words]
    env = {name: copies.led_into_copy(text, plan.project, root) for name, text in plan.env.items()}
    env["TMPDIR"] = str(temporary)
    env[COPY_VARIABLE] = os.pathsep.join([str(plan.project), str(root)])
    return words, env


def _report(**outcome: object) -> NoReturn:
    with contextlib.suppress(OSError):  # the check has ended
        os.write(sys.stdout.fileno(), json.dumps(outcome).encode())
    os._exit(0)
