"""Adapts the copy of asv's explorer in a published site.

As asv writes it, the explorer loads its scripts from the internet, shows a release as a hash, and
takes a benchmark's name for markup. asv has no hook for these, so its files are edited as text.
"""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from asv.console import log
from asv.graph import Graph

from kernelwatch.site import explorer_scripts

PAGE = "asv.html"  # our front page takes `index.html`

_HELPERS = Path(__file__).with_name("explorer.js")
_FROM_A_CDN = re.compile(r'(src|href)="https://[^"]*/([^"/]+)" integrity="[^"]*"( \w+="[^"]*")*')
_FIRST_TAB = '<li id="nav-li-" class="active">'
_AS_TEXT = ("html: true", "html: false")
_LINES = ("join('<br/>')", r"join('\n')")

# For each of asv's files, what to replace. The tests fail if one of these no longer occurs.
EDITS: dict[str, list[tuple[str, str]]] = {
    "index.html": [
        (_FIRST_TAB, '<li><a href="findings.html">← Findings</a></li>' + _FIRST_TAB),
        (
            "</head>",
            '<script src="asv_helpers.js"></script>'
            "<style>.tooltip-inner { white-space: pre-wrap }</style></head>",
        ),
    ],
    "asv.js": [
        ("commit_hash.slice(0, main_json.hash_length)", "pointName(main_json, revision)"),
        ("full_commit_hash.startsWith(", "isPoint(main_json, revision, "),
    ],
    "asv_ui.js": [("+ heading +", "+ asText(heading) +")],
    "graphdisplay.js": [
        _AS_TEXT,
        _LINES,
        ("+ parts[j] +", "+ asText(parts[j]) +"),
        ("+ bm_name + '\">' + name +", "+ asText(bm_name) + '\">' + asText(name) +"),
        ("+ tag +", "+ asText(tag.replace(/^torch-/, '')) +"),
        ("/^([a-z0-9]+)-([a-z0-9]+)$/", "TWO_POINTS"),
    ],
    "summarygrid.js": [
        _AS_TEXT,
        ("#' + bm.name +", "#' + asText(bm.name) +"),
        ("-' + bm.name +", "-' + asText(bm.name) +"),
        ("'graphs/summary/' + bm.name + '.json'", "$.asv.graph_to_path(bm.name, {summary: ''})"),
        ("+ display_name +", "+ asText(display_name) +"),
        ("+ group +", "+ asText(group) +"),
    ],
    "summarylist.js": [_AS_TEXT, _LINES],
}


def adapt(site: Path) -> None:
    _apply_edits(site)
    shutil.copyfile(_HELPERS, site / "asv_helpers.js")
    _move_off_the_front_page(site)
    _write_missing_graphs(site)
    _use_local_scripts(site)


def _apply_edits(site: Path) -> None:
    for name, edits in EDITS.items():
        text = (site / name).read_text(encoding="utf-8")
        for old, new in edits:
            text = text.replace(old, new)
        (site / name).write_text(text, encoding="utf-8")


def _move_off_the_front_page(site: Path) -> None:
    (site / "index.html").rename(site / PAGE)
    feed = site / "regressions.xml"
    feed.write_bytes(feed.read_bytes().replace(b"index.html#", f"{PAGE}#".encode()))


def _use_local_scripts(site: Path) -> None:
    if not explorer_scripts.folder().exists():
        log.warning(
            f"{PAGE} will load its scripts from the internet. To make it work offline, run"
            " `kernelwatch explorer` and publish again."
        )
        return
    shutil.copytree(explorer_scripts.folder(), site / "vendor", dirs_exist_ok=True)
    page = site / PAGE
    page.write_text(_FROM_A_CDN.sub(r'\1="vendor/\2"', page.read_text("utf-8")), "utf-8")


def _write_missing_graphs(site: Path) -> None:
    """The explorer asks for every benchmark's graph on every machine and branch."""
    index = json.loads((site / "index.json").read_bytes())
    for params in [*index["graph_param_list"], {"summary": ""}]:
        for name in index["benchmarks"]:
            path = site / f"{Graph.get_file_path(params, name)}.json"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("[]")
