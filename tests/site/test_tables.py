import html
import os
import shutil
import subprocess

import pytest
from support.projects import ROOT
from support.results import gap, number, point

from kernelwatch.site import tables
from kernelwatch.site.text import quantity
from kernelwatch.timeline import releases

MARKUP = "<script>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def page():
    stored = [
        point({"'a'": number(0.002, threads="2"), MARKUP: gap("crashed", MARKUP)}, "a" * 40),
        point({"'a'": number(0.004, threads="4", sdk=MARKUP), "'b'": gap("unsupported")}, "b" * 40),
        point({"'a'": number(0.777)}, "c" * 40, version="0"),
    ]
    definition = tables.Definition("suite.track_it", "1", "seconds", ["case"])
    return tables.render(stored, [definition], releases.load(ROOT))


def test_numbers_gaps_and_confounders_are_shown(page):
    for text in ("2 ms", "4 ms", "threads 2 → 4", "crashed", "unsupported: because", "not run"):
        assert text in page
    assert "777" not in page  # it is of another version


def test_a_browser_takes_users_text_for_text(page, tmp_path):
    browser = shutil.which("chromium")
    if not browser and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    (tmp_path / "page.html").write_text(page)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>kernelwatch" in dom and "<script" not in dom
    assert dom.count(html.escape(MARKUP, quote=False)) >= 3


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.0009999, "seconds", "1 ms"),
        (4.03e8, "bytes", "403 MB"),
        (0, "bytes", "0 B"),
        (1e-7, "", "1e-07"),
    ],
)
def test_quantities(value, unit, text):
    assert quantity(value, unit) == text
