"""The topic pages of a site, built without the rest of it."""

from pathlib import Path

from kernelwatch.site import rendering, tables
from kernelwatch.site.blocks import Page
from kernelwatch.site.navigation import Navigation
from kernelwatch.site.pages import allreduce, dtypes, launches, machines, spmm

PAGES = {
    "spmm": spmm,
    "dtypes": dtypes,
    "launches": launches,
    "allreduce": allreduce,
    "machines": machines,
}


def write_page(folder, name, template, **values):
    """Gives its address."""
    if not (folder / "static").exists():
        (folder / "static").symlink_to(Path(rendering.__file__).with_name("static"))
    frame = {"file": f"{name}.html", "project": "made up", "navigation": Navigation([], [])}
    (folder / f"{name}.html").write_text(rendering.render(template, **frame, **values))
    return (folder / f"{name}.html").as_uri()


def write_topics(site, folder):
    """Gives the folder's address."""
    for name, module in PAGES.items():
        write_page(folder, name, "page.html", page=module.build(site))
    return folder.as_uri()


def write_tables(site, folder):
    return write_page(folder, "tables", "tables.html", sections=tables.sections(site))


def section(page, anchor):
    (found,) = (one for one in page.sections if one.anchor == anchor)
    return found


def blocks_in(part, kind):
    """Those of that class, at any depth of a page, a section or a block."""
    found = [part] if isinstance(part, kind) else []
    for inner in part.sections if isinstance(part, Page) else getattr(part, "blocks", ()):
        found += blocks_in(inner, kind)
    return found
