"""`kernelwatch pack` and `kernelwatch import`: to and from a node with no network."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.asv_plugin import exporting
from kernelwatch.cli import project
from kernelwatch.environments import memray_builds
from kernelwatch.errors import UserError
from kernelwatch.jobs import packing
from kernelwatch.results import bundles


def register(add: Callable[..., ArgumentParser]) -> None:
    pack = add("pack", help="write one file that runs the suite on a node with no network")
    pack.add_argument("-o", "--output", type=Path, default=Path("kernelwatch-node.pyz"))
    pack.add_argument(
        "--commit", action="append", help="a commit to carry; may be repeated (default: HEAD)"
    )
    pack.add_argument(
        "--with-torch-sparse", action="store_true", help="carry its source, to compile on the node"
    )
    pack.add_argument(
        "--python",
        action="append",
        default=[],
        type=_python_version,
        metavar="3.X",
        help="the node's Python, if it is not this one; may be repeated",
    )
    pack.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="NAME",
        help="carry a library's release, such as torch-geometric-2.6.1; may be repeated",
    )
    pack.set_defaults(run=_pack)

    merge = add("import", help="add the results that a pack has written to this history")
    merge.add_argument("bundle", type=Path)
    merge.add_argument(
        "--replace",
        action="store_true",
        help="where a benchmark's versions differ, take the bundle's",
    )
    merge.set_defaults(run=_import)


def _python_version(text: str) -> str:
    if not re.fullmatch(r"3\.\d+", text):
        raise ArgumentTypeError(f"{text!r} is not a version of Python, such as 3.12")
    return text


def _pack(options: Namespace) -> None:
    output = options.output
    revisions = options.commit or ["HEAD"]
    root = project.root()
    libraries = [project.release(root, name) for name in options.library]
    for row in libraries:
        if not row.overlay:
            raise UserError(
                f"--library cannot be {row.name}. A pack carries no torch, and measures the one"
                " that is installed where it runs."
            )
    packing.pack(
        root,
        output,
        revisions,
        with_sources=options.with_torch_sparse,
        pythons=options.python,
        libraries=libraries,
    )
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")
    release_options = "".join(f" --release {row.name}" for row in libraries)
    print(f"On the node, run: python {output.name}{release_options}")
    pythons = ", ".join(sorted({memray_builds.HOST_PYTHON, *options.python}))
    print(f"It can measure CPU memory on Python {pythons}. For another, pack with --python 3.X.")


def _import(options: Namespace) -> None:
    root = project.root()
    bundle = bundles.read(options.bundle)
    changed = exporting.import_bundle(
        bundle, root, project.results_dir(root), replace=options.replace
    )
    print(f"Imported {changed} results." if changed else "Nothing new: the results are unchanged.")
