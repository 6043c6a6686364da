"""Real Chromium on a published site, with every error and outside request on record."""

import contextlib
import functools
import http.server
import os
import shutil
import threading

import pytest

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    if not program and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS)


@contextlib.contextmanager
def visit(browser, base, **options):
    """A page that may ask for nothing outside `base`, and may have no fault."""
    faults = []
    page = browser.new_page(**options)
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("response", lambda got: got.status >= 400 and faults.append(got.url))
    page.on("request", lambda r: r.url.startswith((base, "data:")) or faults.append(r.url))
    try:
        yield page
    finally:
        page.close()
    assert not faults, faults


def open_anew(page, address):
    """It returns when the page has all of its data. A fragment alone would not load it again."""
    page.goto("about:blank")
    page.goto(address)
    wait_for_data(page)


def wait_for_data(page):
    page.wait_for_function(
        "!document.querySelector('[aria-busy=true], #wall:empty, [data-series]:empty')"
    )


@contextlib.contextmanager
def opened(browser, folder, address, **options):
    """A page of the site in that folder, from disk."""
    with visit(browser, folder.as_uri(), **options) as page:
        open_anew(page, f"{folder.as_uri()}/{address}")
        yield page


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(site):
    """Its address, under a sub-path."""
    handler = functools.partial(_Quiet, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}/"
        server.shutdown()
