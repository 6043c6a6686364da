"""One rank, as `torchrun` starts it."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from kernelwatch.measure import compat, devices, provenance
from kernelwatch.measure.record import Reading
from kernelwatch.workloads.allreduce import rank

FORMAT = 1


def main() -> int:
    parser = argparse.ArgumentParser(
        "torchrun ... -m kernelwatch.workloads.allreduce", description="Time a checked all-reduce."
    )
    parser.add_argument("--device", choices=devices.NAMES, default="cpu")
    parser.add_argument("--shape", choices=rank.SHAPES, default="1024x8192")
    parser.add_argument("--dtype", choices=rank.DTYPES, default="float32")
    parser.add_argument("--output", type=Path, help="where rank 0 writes the readings, as JSON")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("RANK is not set; start this with torchrun")
    compat.silence_notices()
    try:
        readings = rank.run(options.device, options.shape, options.dtype, "env://")
    except Exception as error:
        print(f"rank {os.environ['RANK']}: {compat.explain(error)}", file=sys.stderr)
        return 1
    if os.environ["RANK"] == "0":
        _show(readings, options)
    return 0


def _show(readings: dict[str, Reading], options: argparse.Namespace) -> None:
    time = readings[rank.TIME_NAME]
    assert time.value is not None
    print(f"all-reduce of {options.shape} {options.dtype} on {options.device}: exact")
    for number, seconds in enumerate(time.details["ranks"]):
        print(f"rank {number}: {seconds * 1e3:.3f} ms")
    print(f"slowest: {time.value * 1e3:.3f} ms")
    if options.output:
        case = {name: getattr(options, name) for name in ("device", "shape", "dtype")}
        data = {"format": FORMAT, **case, "provenance": provenance.collect()}
        data["readings"] = {name: dataclasses.asdict(reading) for name, reading in readings.items()}
        options.output.write_text(json.dumps(data, indent=1))


if __name__ == "__main__":
    sys.exit(main())
