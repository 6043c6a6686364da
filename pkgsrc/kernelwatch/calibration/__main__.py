"""`python -m kernelwatch.calibration`"""

import argparse
import tempfile
from pathlib import Path

from kernelwatch.calibration import (
    histories,
    kills,
    listed_steps,
    operators,
    planted,
    publishing,
    rings,
    stored,
)
from kernelwatch.cli import project
from kernelwatch.cli.errors import exit_status


def main() -> None:
    parser = argparse.ArgumentParser("python -m kernelwatch.calibration")
    add = parser.add_subparsers(dest="study", required=True).add_parser
    add("series", help="seeded synthetic series").add_argument("--count", type=int, default=4000)
    add("history", help="a real folder of asv results").add_argument("results", type=Path)
    live = add("check", help="real comparisons of identical code and of a planted slowdown")
    live.add_argument("--tool", choices=planted.TOOLS, action="append")
    live.add_argument("--trial", choices=planted.TRIALS, action="append")
    live.add_argument("--runs", type=int, default=20, help="of each tool and trial")
    live.add_argument("--budget", type=float, default=60, help="seconds for each check")
    plain = add("compare", help="plain `asv run` and `asv compare`, with visits minutes apart")
    plain.add_argument("--device", choices=stored.CASES, default="cpu")
    plain.add_argument("-b", "--bench", action="append", help="other cases than the device's usual")
    plain.add_argument(
        "--visits", type=int, default=3, help="of identical code, on a quiet machine"
    )
    plain.add_argument("--loaded", type=int, default=2, help="further visits, beside a bursty load")
    plain.add_argument(
        "--keep", type=Path, metavar="DIR", help="make the history there, and keep it"
    )
    ring = add("ring", help="the cost and the false marks of five identical commits in one ring")
    ring.add_argument("suites", nargs="+", help="files of benchmarks/, such as spmm")
    ring.add_argument("--loaded", action="store_true", help="beside a bursty load")
    ring.add_argument("-b", "--bench", action="append", default=[], help="as for `asv run`")
    ring.add_argument(
        "--planted",
        type=float,
        metavar="PERCENT",
        help="by which the last commit slows tunedops (on a CPU, its forward pass alone)",
    )
    listed = add("steps", help="fresh checks of steps drawn from this machine's history")
    listed.add_argument("--count", type=int, default=30)
    listed.add_argument("--seed", type=int, default=0)
    explain = add("explain", help="whether `check --explain` names a planted operator first")
    explain.add_argument("--budget", type=float, default=240, help="seconds for the check")
    add("kills", help="kills at random moments").add_argument("--count", type=int, default=50)
    publish = add("publish", help="the time of `asv publish`, beside stock asv's")
    publish.add_argument("--commits", type=int, nargs="+", default=[500, 5000])
    publish.add_argument("--runs", type=int, default=1, help="the quickest counts")
    options = parser.parse_args()
    if options.study == "series":
        histories.synthetic(options.count)
    elif options.study == "history":
        histories.real(options.results)
    elif options.study == "publish":
        publishing.run(options.commits, options.runs)
    elif options.study == "compare":
        with tempfile.TemporaryDirectory() as scratch:
            patterns, folder = (
                options.bench or stored.CASES[options.device],
                options.keep or Path(scratch),
            )
            stored.run(project.root(), folder.absolute(), patterns, options.visits, options.loaded)
    elif options.study == "ring":
        with tempfile.TemporaryDirectory() as scratch:
            rings.run(
                project.root(),
                Path(scratch),
                options.suites,
                options.bench,
                planted=options.planted,
                loaded=options.loaded,
            )
    elif options.study == "steps":
        listed_steps.run(project.root(), options.count, options.seed)
    elif options.study == "explain":
        with tempfile.TemporaryDirectory() as scratch:
            operators.run(Path(scratch), options.budget)
    elif options.study == "kills":
        with tempfile.TemporaryDirectory() as scratch:
            faults = kills.run(Path(scratch), options.count, seed=1)
        print(*faults, f"{options.count} kills, {len(faults)} faults", sep="\n")
    else:
        tools, trials = options.tool or planted.TOOLS, options.trial or planted.TRIALS
        planted.run(project.root(), tools, trials, options.runs, options.budget)


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
