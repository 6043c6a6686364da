"""GitHub workflows for a user's history: kernelwatch's own, with its names replaced."""

from __future__ import annotations

import importlib.metadata
import json
import shlex
from pathlib import Path

from kernelwatch import suites
from kernelwatch.errors import UserError
from kernelwatch.project import asv_conf, new_history, releases, requirement_files, vcs
from kernelwatch.redaction import without_credentials
from kernelwatch.system import files

_SHIPPED = (".github/workflows/check.yml", ".github/workflows/releases.yml", "commits.yml")
# A file, because GitHub gives a pull request from a fork none of the repository's variables.
SOURCE_FILE = ".github/kernelwatch-requirements.txt"
_SOURCE_HEADING = (
    "# What the workflows install kernelwatch from: git+URL@COMMIT, or a wheel's address or path.\n"
)
_INSTALL = f"""\
      - run: |
          python -m venv .venv
          .venv/bin/pip install --no-cache-dir --requirement {SOURCE_FILE}
          if [ ! -x .venv/bin/kernelwatch ]; then
            echo "::error::Say in {SOURCE_FILE} where kernelwatch comes from."
            exit 1
          fi
"""


def add(folder: Path) -> list[Path]:
    """Return the files that were written. A source that the user has named stays."""
    replacements = _replacements(folder)
    texts = {}
    for name in _SHIPPED:
        text = new_history.shipped(name).read_text()
        for ours, theirs in replacements.items():
            text = text.replace(ours, theirs)
        texts[folder / ".github/workflows" / Path(name).name] = text
    if taken := [str(path) for path in texts if path.exists()]:
        raise UserError(f"{' and '.join(taken)} would be overwritten. Move them away first.")
    if not (folder / SOURCE_FILE).exists():
        source = _own_source()
        texts[folder / SOURCE_FILE] = _SOURCE_HEADING + (f"{source}\n" if source else "")
    for path, text in texts.items():
        files.write_atomically(path, text.encode())
    return list(texts)


def _replacements(folder: Path) -> dict[str, str]:
    """For each piece of kernelwatch's own workflows, what the user's have in its place."""
    conf, rows = asv_conf.load(folder), releases.load(folder)
    branch = vcs.git(folder, "branch", "--show-current") or "main"
    replacements = {
        "      - run: scripts/setup\n": _INSTALL,
        f"{releases.TUNEDOPS}/**": '"**"' if rows.is_flat else f"{rows.subject}/**",
        """-b "'cpu', .*'tunedops'" """: f"-b '^(?!{_our_suites()})' ",
        "branches: [main]": f"branches: [{json.dumps(branch)}]",
        " results\n": f" {shlex.quote(conf.results_dir)}\n",
        "path: html": f"path: {json.dumps(conf.html_dir)}",
        "site=html": f"site={shlex.quote(conf.html_dir)}",
    }
    for verb in ("run", "compare", "publish"):
        replacements[f"/asv {verb}"] = f"/asv {verb}{asv_conf.option(folder)}"
    return replacements


def has_source(folder: Path) -> bool:
    return bool(requirement_files.read(folder / SOURCE_FILE))


def _own_source() -> str | None:
    """What pip installed this kernelwatch from, if a runner can reach that without a secret."""
    recorded = importlib.metadata.distribution("kernelwatch").read_text("direct_url.json")
    origin = json.loads(recorded or "{}")
    address = origin.get("url", "")
    if not address.startswith(("https://", "http://")) or without_credentials(address) != address:
        return None
    if control := origin.get("vcs_info"):
        address = f"{control['vcs']}+{address}@{control['commit_id']}"
    if "subdirectory" in origin:
        address += f"#subdirectory={origin['subdirectory']}"
    return f"kernelwatch @ {address}"


def _our_suites() -> str:
    return "|".join(f"{suite.stem}[.]" for suite in sorted(suites.FOLDER.glob("[a-z]*.py")))
