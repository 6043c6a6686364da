"""`python -m kernelwatch.studies`"""

import argparse
from pathlib import Path

import torch

from kernelwatch.cli.errors import exit_status
from kernelwatch.measure import compat, devices, hardware
from kernelwatch.studies import layers, others, spmm, steps

_OF_LAYERS = ("sampled", "gat", "sage_max", "sage_mean")
_STUDIES = ("steps", "spmm", "wide", "decider", "ablation", "training", "distance", *_OF_LAYERS)


def main() -> None:
    parser = argparse.ArgumentParser("python -m kernelwatch.studies")
    parser.add_argument("study", nargs="+", choices=_STUDIES)
    parser.add_argument("--device", choices=devices.NAMES, default="cpu")
    parser.add_argument(
        "--graphs",
        nargs="+",
        type=Path,
        default=[],
        help="for spmm: .npy files of shape (2, edges)",
    )
    parser.add_argument("--write", type=Path, help="for steps: the page whose table it replaces")
    options = parser.parse_args()
    compat.silence_notices()
    device = devices.open_device(options.device)
    on_cpu = f"{hardware.detect().name}, {torch.get_num_threads()} threads"
    name = torch.cuda.get_device_name() if device.name == "cuda" else on_cpu
    print(machine := f"{name}, torch {torch.__version__}")
    for study in options.study:
        if study == "steps":
            steps.run(device, machine, options.write)
        elif study == "spmm":
            spmm.run(device, options.graphs)
        elif study == "wide":
            spmm.wide(device)
        else:
            getattr(layers if study in _OF_LAYERS else others, study)(device)


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
