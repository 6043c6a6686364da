"""The `__main__.py` of the file that `kernelwatch pack` writes.

It unpacks the file to a folder, since workers and compiled modules cannot run from a zip archive,
and then hands over to `cli/node.py`. Until then it has only the standard library.
"""

import argparse
import hashlib
import sys
import tempfile
import zipfile
from pathlib import Path

_ARCHIVE = Path(__file__).parent


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "Run this with Python 3.11 or later. To measure an older one, name it with --python."
        )
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--resume", type=Path)
    options, _ = parser.parse_known_args()
    if options.resume:
        # A folder for each pack, so that nothing of another is taken up or overwritten.
        digest = hashlib.sha256(_ARCHIVE.read_bytes()).hexdigest()[:12]
        return _run(options.resume.absolute() / digest)
    with tempfile.TemporaryDirectory(prefix="kernelwatch-pack-") as scratch:
        return _run(Path(scratch))


def _run(root: Path) -> int:
    if not (root / "unpacked").exists():
        with zipfile.ZipFile(_ARCHIVE) as archive:
            archive.extractall(root)
        (root / "unpacked").touch()
    sys.path.insert(0, str(root / "site"))
    from kernelwatch.cli import node

    return node.main(root / "project", sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
