"""`--reproducer`: a script from the call that is to blame, tried on both sides."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis.commands.results import value_tolerance
from kernelwatch.engine.commands import runs
from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.errors import UserError
from kernelwatch.jobs.commands import closer_looks
from kernelwatch.jobs.commands.closer_looks import CloserLook
from kernelwatch.jobs.commands.pair_checks import WatchedPair
from kernelwatch.measure import libraries
from kernelwatch.measure.calls.records import RecordedCall, TensorArgument
from kernelwatch.measure.calls.sources import CannotBeMadeUp
from kernelwatch.redaction import redacted
from kernelwatch.reporting import explanations
from kernelwatch.reporting.checks import call_scripts
from kernelwatch.reporting.checks.call_scripts import Suspect, Symptom
from kernelwatch.reporting.checks.causes import NAMED_SHARE
from kernelwatch.reporting.text import times
from kernelwatch.results.causes import Reproducer
from kernelwatch.results.verdicts import Check, Comparison, Verdict
from kernelwatch.system import files
from kernelwatch.watcher.messages import FOLDER_VARIABLE, Precision, Setup, WantedCall

_PATIENCE_SECONDS = 120.0
_TIMED_ROUNDS = 3
_SLOWER, _PLAINLY_SLOWER = 1.15, 2.0  # the second needs no further round
_MORE_MEMORY, _LEAST_MEGABYTES = 1.1, 5.0
# Of the switches that both sides have alike, those that a script has to set itself.
_NOT_BY_DEFAULT = re.compile(
    r"matmul\.allow_tf32 = True|fp32_precision|cudnn\.(benchmark|deterministic) = True"
    r"|use_deterministic_algorithms\(True|_sdp\(False"
)
_PRECISIONS = {"float16": Precision.FLOAT16, "bfloat16": Precision.BFLOAT16}


def require_replaceable(path: Path) -> None:
    """Or else a slip of the hand could cost the user their training script."""
    files.require_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open(errors="replace") as file:
            if call_scripts.SIGNATURE not in file.read(10_000):
                raise UserError(f"{path} exists, and is no reproducer. Name another file.")


@dataclass(frozen=True)
class _Printed:
    """By one run of the script."""

    output: str
    error: str  # the first line of its exception; empty if it has ended well

    @property
    def text(self) -> str:
        return self.error or self.output.strip().rpartition("\n")[2]

    def numbers(self, label: str = "") -> list[float]:
        """Of the last line with that label."""
        line = [one for one in self.output.splitlines() if one.startswith(label)][-1]
        words = line.removeprefix(label).split()
        if not label:  # its figure comes first, and its unit follows
            return [float(words[0])]
        return [float(word) for word in words]


def written(check: Check, pair: WatchedPair, path: Path) -> Reproducer:
    """For the gravest regression that has a call to blame."""
    if not check.regressions():
        return Reproducer(None, False, "nothing is worse")
    reason = "no one call of a library was found to blame"
    for suspect in _suspects(check, closer_looks.closer_looks(pair)):
        settings = _shared_settings(pair, suspect)
        try:
            draft = call_scripts.script(suspect, settings, [])
        except CannotBeMadeUp as unknown:
            reason = f"{suspect.name} takes a {unknown}, and none like it can be made up"
            continue
        before, after = _tried(draft, suspect, pair)
        shows_change, finding = _judged(suspect, before, after)
        remarks = _remarks(check, suspect, finding, (before, after))
        files.write_atomically(path, call_scripts.script(suspect, settings, remarks).encode())
        note = f"{suspect.name} {finding}"
        if suspect.call:
            note = f"with made-up values, {note}"
        return Reproducer(str(path), shows_change, note, suspect.call)
    return Reproducer(None, False, reason)


def _suspects(check: Check, looks: dict[str, CloserLook]) -> Iterator[Suspect]:
    for result in check.results:
        found = result.first_difference
        if found and found.call and found.inputs_agree:
            yield Suspect(Symptom.RESULT, found.call, found.is_backward)
    failing = [case for case in check.cases if case.fails_the_gate]
    for case in sorted(failing, key=lambda case: case.unit != "seconds"):
        look = looks[case.owner]
        suspect = (
            _suspect_for_crash(look)
            if case.verdict is Verdict.BROKEN
            else _suspect_for_figure(case, look)
        )
        if suspect:
            yield suspect


def _suspect_for_crash(look: CloserLook) -> Suspect | None:
    ending = look.later_failure().ending
    if ending is None or not ending.line:
        return None
    if ending.callee.startswith("import "):
        return Suspect(Symptom.CRASH, None, module=ending.callee.removeprefix("import "))
    wanted = WantedCall(ending.callee, ending.line, fails=True)
    call = look.captured_call(wanted)
    return Suspect(Symptom.CRASH, call, wanted.fails_backward) if call else None


def _suspect_for_figure(case: Comparison, look: CloserLook) -> Suspect | None:
    symptom = Symptom.TIME if case.unit == "seconds" else Symptom.MEMORY
    if line := explanations.blamed_line(case):
        function = line.innermost or line.callee
        call = look.captured_call(WantedCall(function, line.line)) if function else None
        return Suspect(symptom, call) if call else None
    change = explanations.blamed_call(case)
    if change is None or change.call is None:
        return None
    return Suspect(symptom, change.call, with_backward=change.backward_share > NAMED_SHARE)


def _shared_settings(pair: WatchedPair, suspect: Suspect) -> list[str]:
    origins = [trace.origin for trace in pair.watched[0].findings.longest.sides]
    if origins[0] is None or origins[1] is None:
        return []
    shared = [
        one for name, one in origins[0].settings.items() if origins[1].settings.get(name) == one
    ]
    statements = [one.statement for one in shared]
    needed = [one for one in statements if _NOT_BY_DEFAULT.search(one)]
    if suspect.symptom is not Symptom.CRASH and suspect.call and suspect.call.device == "cpu":
        needed += [one for one in statements if "set_num_threads" in one]
    return needed


def _tried(script: str, suspect: Suspect, pair: WatchedPair) -> tuple[_Printed, _Printed]:
    """The sides run one after the other. Of a time, each side's least counts."""
    path = pair.options.sandbox.new_folder() / "reproducer.py"
    path.write_text(script)
    olds, news = [], []
    for number in range(_TIMED_ROUNDS):
        pair.options.progress("trying the reproducer", number, _TIMED_ROUNDS)
        olds.append(_run(path, pair.sides.old, pair))
        news.append(_run(path, pair.sides.new, pair))
        if suspect.symptom is not Symptom.TIME or olds[-1].error or news[-1].error:
            return olds[-1], news[-1]
        before, after = (min(side, key=_Printed.numbers) for side in (olds, news))
        if after.numbers()[0] > _PLAINLY_SLOWER * before.numbers()[0]:
            break
    return before, after


def _run(path: Path, side: PreparedSide, pair: WatchedPair) -> _Printed:
    """Contained like the command, and without the watcher, as others will run it."""
    words = ("env", "-u", FOLDER_VARIABLE, str(side.python), str(path))
    command = dataclasses.replace(side.command, words=words)
    launch = dataclasses.replace(side, command=command, caches=(*side.caches, path.parent)).launch()
    (run,) = runs.to_their_ends(pair.options.sandbox, [launch], Setup((), ()), _PATIENCE_SECONDS)
    output, errors = (
        (run.folder / name).read_text(errors="replace") for name in ("stdout", "stderr")
    )
    if run.trace.ending and run.trace.ending.is_clean:
        return _Printed(output, "")
    after_frames = re.search(r"^\S.*", errors.rpartition("(most recent call last):")[2], re.M)
    message = after_frames[0] if after_frames else "it ends without a message"
    return _Printed(output, _without_paths(message.partition(". ")[0]))


def _judged(suspect: Suspect, before: _Printed, after: _Printed) -> tuple[bool, str]:
    """Whether it shows the change, and what the call does, in words."""
    if before.error:
        sides = "both sides" if after.error else "the earlier side"
        return False, f"fails on {sides} ({before.error})"
    if after.error:
        return suspect.symptom is Symptom.CRASH, f"fails on the later side alone ({after.error})"
    if suspect.symptom is Symptom.CRASH or suspect.call is None:
        return False, "works on both sides"
    if suspect.symptom is Symptom.RESULT:
        return _judged_results(suspect.call, before, after)
    (old,), (new,) = before.numbers(), after.numbers()
    if suspect.symptom is Symptom.MEMORY:
        is_more = new > _MORE_MEMORY * old and new - old > _LEAST_MEGABYTES
        return is_more, f"needs {new:g} MB, against {old:g} MB before"
    text = f"takes {new:.3g} ms, against {old:.3g} ms before"
    is_slower = new > _SLOWER * old
    return is_slower, f"{text} ({times(new / old)})" if is_slower else text


def _judged_results(call: RecordedCall, before: _Printed, after: _Printed) -> tuple[bool, str]:
    dtypes = [one.dtype for one in call.leaves() if isinstance(one, TensorArgument)]
    precision = max(_PRECISIONS.get(one, Precision.FLOAT32) for one in [call.autocast, *dtypes])
    tolerance = value_tolerance(precision)
    if _distance(before.numbers("inputs:"), after.numbers("inputs:")) > tolerance:
        return False, "cannot be compared, as the sides make up other values from the same seed"
    distance = _distance(before.numbers("result:"), after.numbers("result:"))
    if distance <= tolerance:
        return False, "gives the same result on both sides"
    if math.isinf(distance):
        return True, "gives NaN or inf on one side alone"
    return True, f"gives results that are about {float(f'{100 * distance:.1g}'):g}% apart"


def _distance(old: Sequence[float], new: Sequence[float]) -> float:
    """Relative to their size."""
    sizes = math.hypot(*old), math.hypot(*new)
    if not all(map(math.isfinite, sizes)):
        return math.inf if any(map(math.isfinite, sizes)) else 0.0
    return math.dist(old, new) / (max(sizes) or 1)


def _remarks(
    check: Check, suspect: Suspect, finding: str, printed: Sequence[_Printed]
) -> list[str]:
    remarks = [f"{suspect.name} {finding}."]
    library = (suspect.call.function if suspect.call else suspect.module).partition(".")[0]
    sides = zip(("Before", "After"), (check.before, check.after), printed, strict=True)
    for word, side, seen in sides:
        keys = dict.fromkeys([library, *([] if library == "numpy" else ["torch", "cuda", "gpu"])])
        named = [_version(key, side.provenance) for key in keys if key in side.provenance]
        environment = ", ".join([f"Python {side.provenance.get('python', '?')}", *named])
        remarks.append(f"{word}, with {environment}: {seen.text}")
    if check.other_differences:
        remarks.append(f"Settings that differ: {', '.join(check.other_differences)}.")
    if cpu := check.machine.get("cpu"):
        remarks.append(f"CPU: {cpu}.")
    return [_without_paths(redacted(remark)) for remark in remarks]


def _version(key: str, provenance: dict[str, str]) -> str:
    names = {"gpu": "", "cuda": "CUDA"}
    return f"{names.get(key, libraries.label(key))} {provenance[key]}".strip()


def _without_paths(text: str) -> str:
    """A path may hold spaces, so it runs to the last word with a slash before any punctuation."""
    part = r"""[^\s'":,)]"""
    return re.sub(rf"""{part}*/([^'":,)]*/)?{part}+""", "<path>", text)
