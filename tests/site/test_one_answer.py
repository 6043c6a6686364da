"""Random histories, through the real `asv publish`, `asv compare` and `regressions`."""

import random

from support import agreement, reading
from support.projects import Project
from support.results import checked, gap, number, paired, run_of

from kernelwatch.project import costs, releases
from kernelwatch.results import store
from kernelwatch.site import histories
from kernelwatch.system import files

UNITS = {"made.Up.track_time": "seconds", "made.Up.track_peak_memory": "bytes"}
CASES = [(str(case),) for case in range(40)]


def result(draw, unit, level):
    if draw.random() < 0.08:
        return gap(
            draw.choice(["crashed", "unsupported", "not installed", "wrong result"]), torch=""
        )
    if unit == "bytes" or draw.random() < 0.05:
        return number(level * 1e8)
    rounds, scatter = draw.choice([1, 3, 3, 9]), draw.choice([0.005, 0.02, 0.2])
    return paired(level, 1, draw.choice("aaaaaab"), rounds, scatter, draw)


def test_a_step_is_listed_everywhere_or_nowhere(tmp_path, browser):
    draw, project = random.Random(0), Project.create(tmp_path, [f"{n}.0" for n in range(1, 9)])
    results, rows = project.path / "results", releases.load(project.path).rows
    shared = {"version": "1", "param_names": ["case"], "params": [[case for (case,) in CASES]]}
    known = {
        n: {"name": n, "unit": u, "type": "track", "code": "", **shared} for n, u in UNITS.items()
    }
    files.write_json(results / "benchmarks.json", {**known, "version": 2})
    for machine, share in (("one", 1), ("other", 0.6)):
        levels = {(name, case): 1.0 for name in UNITS for case in CASES}
        measured = [row.id for row in rows if draw.random() < share]
        for id in measured:
            levels = {k: v * draw.choice([1] * 6 + [0.5, 0.94, 1.07, 2]) for k, v in levels.items()}
            found = {key: result(draw, UNITS[key[0]], level) for key, level in levels.items()}
            store.add(run_of(found, id, machine=machine), results)
        for case in draw.choices(CASES, k=20):
            times = {id: draw.choice([1, 1.3]) for id in draw.sample(measured, 2)}
            store.add(checked(times, ("made.Up.track_time", case), machine=machine), results)
    stored = project.snapshot()
    project.run("asv", "publish")
    site = histories.gather(
        project.path, reading.stored_in(project.path)[1], known, "", costs.Costs()
    )
    assert agreement.assert_one_answer(project.path, project.path / "html", site, browser) > 200
    assert project.snapshot() == stored
