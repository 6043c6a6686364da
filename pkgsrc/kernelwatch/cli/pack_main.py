"""The `__main__.py` of a pack: unpack to a temporary folder and run from there."""

import sys
import tempfile
import zipfile
from pathlib import Path


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "Run this with Python 3.11 or later. To measure an older one, name it with --python."
        )
    with tempfile.TemporaryDirectory(prefix="kernelwatch-pack-") as root:
        with zipfile.ZipFile(Path(__file__).parent) as archive:
            archive.extractall(root)
        sys.path.insert(0, str(Path(root, "site")))
        from kernelwatch.cli import node

        return node.main(Path(root, "project"), sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
