"""Sites of made-up histories, whose truth is known."""

import json

from kernelwatch.analysis.history import points_of
from kernelwatch.project import costs, releases
from kernelwatch.results import store
from kernelwatch.site import building, histories
from kernelwatch.system import files
from support.projects import ROOT
from support.results import gap, number, paired, run_of

ELEVEN = "1.7.1 1.9.0 1.11.0 1.13.1 2.0.1 2.2.1 2.5.1 2.8.0 2.11.0 2.13.0 2.16.0"
ROWS = [row for row in releases.load(ROOT).rows if row.torch in ELEVEN.split()]
TIME, MEMORY = (f"spmm.Spmm.track_forward_backward_{name}" for name in ("time", "memory"))


def define(results, units, names=("device", "graph", "backend"), **more):
    shared = {"version": "1", "param_names": list(names), "type": "track", "code": "", **more}
    found = {name: {"name": name, "unit": unit, **shared} for name, unit in units.items()}
    files.write_json(results / "benchmarks.json", {**found, "version": 2})


def runs_of(series, machine="box"):
    """`series` maps (benchmark, graph, backend) to a value, outcome or result for each release."""

    def result(benchmark, value, row):
        made = gap if isinstance(value, str) else paired if benchmark == TIME else number
        return value if callable(value) else made(value, torch=row.torch)

    tables = (
        {
            (benchmark, tuple(map(repr, ["cpu", *case]))): result(benchmark, values[at], row)
            for (benchmark, *case), values in series.items()
            if values[at:]
        }
        for at, row in enumerate(ROWS)
    )
    found = zip(ROWS, tables, strict=True)
    return [run_of(table, row.id, machine=machine) for row, table in found if table]


def gather(folder, stored, prices=None):
    known = store.definitions(folder)
    return histories.gather(
        ROOT, points_of(stored, known), known, "made up", prices or costs.Costs()
    )


def site_of(folder, series, more=(), prices=None):
    define(folder, {TIME: "seconds", MEMORY: "bytes"})
    return gather(folder, [*runs_of(series), *more], prices)


def data_of(folder, name):
    """What the site's script of that name holds."""
    text = (folder / f"data/{name}.js").read_text()
    return json.loads(text.removeprefix("loaded(...").removesuffix(");"))[1]


def write_pages(site, folder):
    for name, content in building.files_of(site).items():
        files.write_atomically(folder / name, content)
