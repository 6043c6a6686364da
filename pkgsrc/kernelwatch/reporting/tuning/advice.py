"""What each remedy did, the best set, and the lines to change, as they are printed."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from kernelwatch.analysis.tuning import effects
from kernelwatch.analysis.tuning.records import (
    Caveat,
    ChangedLines,
    Rehearsal,
    TriedSet,
    TuningAdvice,
    TuningEffect,
    TuningReport,
)
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import (
    capitalised,
    counted,
    digits,
    duration,
    listed,
    percent,
    quantity,
    times,
)

OPTIONS = {
    Caveat.LOWER_PRECISION: "--allow-lower-precision",
    Caveat.OTHER_RANDOM: "--allow-other-random",
}
_CHANGES = {
    Caveat.LOWER_PRECISION: "the precision is lower",
    Caveat.OTHER_RANDOM: "a seed gives other random numbers",
}
_HEADERS = ("speed-up", "interval", "peak memory", "start-up", "pays after")
_WIDEST_LABEL = 40
_LONGEST_NOTE = 180
_LEAST_START_UP = 0.5  # seconds; less is lost in the noise of a start
_LOOKS_FASTER = 1.05


def remedies_text(report: TuningReport) -> str:
    singles = [one for one in report.tried if one.is_single]
    timed = [one for one in singles if one.works and one.effect is not TuningEffect.SLOWER]
    timed.sort(key=lambda one: -(one.speedup or 0))
    parts = [_table("remedy", [one for one in timed if not one.caveats])]
    parts.append(_table("remedy that alters the numbers", [one for one in timed if one.caveats]))
    sentences = [_caveat(one, report.allowed) for one in timed if one.caveats]
    failed_sets = [one for one in report.tried if one.effect is TuningEffect.FAILED]
    harmful = [one for one in singles if one not in timed]
    sentences += map(_harm, harmful + [one for one in failed_sets if not one.is_single][:1])
    sentences += [f"Not tried: {one.label}, since {one.reason}." for one in report.not_tried]
    parts.append("\n".join(map(terminal.wrapped, sentences)))
    return "\n".join(filter(None, parts))


def best_text(report: TuningReport, patch_file: Path | None) -> str:
    if not report.best or not report.advice:
        return terminal.wrapped(_why_nothing(report))
    advice = report.advice
    parts = [
        terminal.wrapped(f"{_best_sentence(report.best, report)} {_how_far(advice.rehearsal)}")
    ]
    parts += map(_diff, advice.changed_lines)
    for pasted in advice.to_paste:
        parts += [f"{pasted.where}:", textwrap.indent(pasted.lines, "    ")]
    parts += map(terminal.wrapped, [*advice.conditions, *_next_steps(advice, patch_file)])
    return "\n".join(parts)


def _label(tried: TriedSet) -> str:
    return " + ".join(tried.labels)


def _table(title: str, tried: Sequence[TriedSet]) -> str:
    if not tried:
        return ""
    widths = [_WIDEST_LABEL, *(None for _ in _HEADERS)]
    rows = [_row(one) for one in tried]
    headers = (title, *_HEADERS)
    return str(tabulate(rows, headers, "plain", disable_numparse=True, maxcolwidths=widths))


def _row(tried: TriedSet) -> list[str]:
    interval = "one round"
    if tried.interval:
        interval = " to ".join(times(end).removesuffix("×") for end in tried.interval)
    has_start_up = (tried.start_up or 0) >= _LEAST_START_UP
    if (tried.speedup or 0) < _LOOKS_FASTER:
        pays = "-"
    elif has_start_up:
        pays = f"{digits(tried.pays_after or 1, 2)} steps"
    else:
        pays = "at once"
    return [
        _label(tried),
        times(tried.speedup or 1),
        interval,
        quantity(tried.peak_memory or 0, "bytes"),
        f"+{duration(tried.start_up or 0)}" if has_start_up else "same",
        pays,
    ]


def _caveat(tried: TriedSet, allowed: Sequence[Caveat]) -> str:
    sentence = f"With {_label(tried)}, {_other_numbers(tried)}."
    missing = [OPTIONS[caveat] for caveat in tried.caveats if caveat not in allowed]
    if missing and (tried.speedup or 0) >= _LOOKS_FASTER:
        return f"{sentence} To accept that, add {' '.join(missing)}."
    return sentence


def _other_numbers(tried: TriedSet) -> str:
    changes = [_CHANGES[caveat] for caveat in tried.caveats]
    if tried.deviation:
        changes.append(f"the first losses move by up to {percent(tried.deviation)}")
    return listed(changes)


def _harm(tried: TriedSet) -> str:
    if tried.effect is TuningEffect.FAILED:
        return f"With {_label(tried)}, the script fails: {_shortened(tried.note)}."
    if tried.effect is TuningEffect.REFUSED:
        return f"{capitalised(tried.labels[-1])} is not possible, because {_shortened(tried.note)}."
    if tried.effect is TuningEffect.OTHER_RESULTS:
        return f"With {_label(tried)}, the results change: {_shortened(tried.note)}."
    return f"With {_label(tried)}, a step is {times(1 / (tried.speedup or 1))} slower."


def _shortened(note: str) -> str:
    return textwrap.shorten(note, _LONGEST_NOTE, placeholder=" …").removesuffix(".")


def _best_sentence(best: TriedSet, report: TuningReport) -> str:
    assert best.speedup and best.interval and best.seconds
    low, high = (times(end).removesuffix("×") for end in best.interval)
    before, after = (
        quantity(one, "seconds") for one in (best.seconds * best.speedup, best.seconds)
    )
    sentences = [
        f"Best: {listed(best.labels)}. A step is {times(best.speedup)} as fast ({low} to {high}):"
        f" {after} in place of {before}, in {counted(best.rounds, 'fresh start')}.",
        f"The peak memory is {quantity(best.peak_memory or 0, 'bytes')} in place of"
        f" {quantity(best.peak_memory_before or 0, 'bytes')}.",
    ]
    if (best.start_up or 0) >= _LEAST_START_UP:
        sentences.append(_start_up(best, report))
    if best.caveats:
        sentences.append(f"As you have allowed, {_other_numbers(best)}.")
    if best.uncompared:
        sentences.append(f"The results could not be compared: {best.uncompared}.")
    elif not best.caveats:
        sentences.append("The results are equal within rounding.")
    return " ".join(sentences)


def _start_up(best: TriedSet, report: TuningReport) -> str:
    start_up = best.start_up or 0
    sentence = f"It costs {duration(start_up)} once in each run"
    sharing = [one for one in report.tried if set(one.remedies) <= set(best.remedies)]
    first = max((one.first_start_up or 0 for one in sharing), default=0)
    if first > 2 * start_up + _LEAST_START_UP:
        sentence += f" ({duration(first)} in the very first, which builds its kernels)"
    sentence += f", which has paid after {digits(best.pays_after or 1, 2)} steps"
    if report.breakdown.run_steps:
        sentence += f"; this run has up to {report.breakdown.run_steps:,}"
    return f"{sentence}."


def _why_nothing(report: TuningReport) -> str:
    if not report.tried:
        return "Nothing helps: none of kernelwatch's remedies applies to this script."
    open_to_user = [one for one in report.tried if set(one.caveats) <= set(report.allowed)]
    repeated = [one for one in open_to_user if one.interval]  # a single round may have been luck
    fastest = max(repeated or open_to_user, key=lambda one: one.speedup or 0, default=None)
    if fastest is None or (fastest.speedup or 0) < _LOOKS_FASTER:
        return "Nothing helps: no remedy that keeps the numbers makes a step 5% faster."
    looked = f"{_label(fastest)} looked {times(fastest.speedup or 1)} as fast"
    run_steps = report.breakdown.run_steps
    if run_steps and effects.speedup_of_run(fastest, run_steps) < _LOOKS_FASTER:
        return (
            f"Nothing helps a run of {run_steps:,} steps. {looked}, but its start-up has paid only"
            f" after {digits(fastest.pays_after or 1, 2)}."
        )
    return f"Nothing was shown to help. {looked}, and a larger --budget may confirm that."


def _diff(changed: ChangedLines) -> str:
    place = f"line {changed.line}" if changed.removed else f"before line {changed.line}"
    shown = [f"{changed.file}, {place}:"]
    shown += [f"  - {line}" for line in changed.removed]
    shown += [f"  + {line}".rstrip() for line in changed.added]
    return "\n".join(terminal.printable(line.expandtabs(4)) for line in shown)


def _how_far(rehearsal: Rehearsal) -> str:
    if rehearsal.has_ended:
        return "With these changes the script has run to its end."
    validations = counted(rehearsal.validations, "validation")
    return (
        f"With these changes the script has run for {counted(rehearsal.steps, 'step')} and"
        f" {validations}, and not to its end."
    )


def _next_steps(advice: TuningAdvice, patch_file: Path | None) -> list[str]:
    steps = []
    if advice.lacks_tunedops:
        steps.append(
            "Your environment lacks tunedops. In a clone of kernelwatch, `pip install"
            " ./pkgsrc/tunedops` adds it."
        )
    which = "the changes with line numbers" if advice.to_paste else "these changes"
    if advice.patch and patch_file:
        folder = "" if advice.patch_folder == "." else f" -d {shlex.quote(advice.patch_folder)}"
        command = f"patch -p1{folder} --binary < {shlex.quote(str(patch_file))}"
        steps.append(f"To make {which}, run: {command}")
    elif advice.patch:
        steps.append(f"Your files are unchanged. `--patch FILE` writes {which} as a patch.")
    if advice.to_paste and patch_file:
        steps.append(f"The lines to paste are not in {patch_file}. Add those by hand.")
    return steps
