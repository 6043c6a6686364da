"""`python -m calibration`"""

import argparse
import tempfile
from pathlib import Path

from calibration import histories, kills, listed_steps, operators, publishing, reading, rings
from kernelwatch.cli import project
from kernelwatch.cli.errors import exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m calibration")
    add = parser.add_subparsers(dest="experiment", required=True).add_parser

    series = add("series", help="our step detector and asv's, on seeded synthetic series")
    series.add_argument("--count", type=int, default=4000, help="of each kind of series")

    history = add("history", help="the two detectors on a real folder of asv results")
    history.add_argument("results", type=Path)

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

    steps = add("steps", help="fresh checks of changes drawn from this machine's history")
    steps.add_argument("-b", "--bench", action="append", default=[], help="draw among these cases")
    steps.add_argument("--regressions", action="store_true", help="draw no improvement")
    steps.add_argument("--count", type=int, default=20)
    steps.add_argument("--seed", type=int, default=0)

    explain = add("explain", help="whether `check --explain` names a planted operator first")
    explain.add_argument("--budget", type=float, default=240, help="seconds for the check")

    kill = add("kills", help="whether kills at random moments lose a result")
    kill.add_argument("--count", type=int, default=50)

    publish = add("publish", help="the time of `asv publish`, beside stock asv's")
    publish.add_argument("--commits", type=int, nargs="+", default=[500, 5000])
    publish.add_argument("--runs", type=int, default=1, help="the quickest counts")

    read = add(
        "reading", help="the time of the commands that read results, and at ten times as many"
    )
    read.add_argument(
        "--keep", type=Path, metavar="DIR", help="make the copies here, or reuse them"
    )
    read.add_argument("--runs", type=int, default=1, help="the quickest counts")
    return parser


def main() -> None:
    options = _parser().parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        match options.experiment:
            case "series":
                histories.compare_on_synthetic_series(options.count)
            case "history":
                histories.compare_on_real_history(options.results)
            case "ring":
                rings.run(
                    project.root(),
                    scratch,
                    options.suites,
                    options.bench,
                    planted=options.planted,
                    loaded=options.loaded,
                )
            case "steps":
                listed = listed_steps.listed(
                    project.root(), options.bench, only_worse=options.regressions
                )
                listed_steps.check_some(project.root(), listed, options.count, options.seed)
            case "explain":
                operators.run(scratch, options.budget)
            case "kills":
                faults = kills.run(scratch, options.count, seed=1)
                print(*faults, f"{options.count} kills, {len(faults)} faults", sep="\n")
            case "publish":
                publishing.run(options.commits, options.runs)
            case "reading":
                reading.run(project.root(), options.keep or scratch, options.runs)


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
