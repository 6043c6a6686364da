"""What is offered for a script that has really been surveyed, and that each offer still trains."""

import dataclasses
import sys
from pathlib import Path

import pytest
import torch

from kernelwatch.analysis.tuning import breakdown
from kernelwatch.containment import sandbox
from kernelwatch.engine.commands import command_lines
from kernelwatch.engine.commands.launches import CommandSide, Launcher
from kernelwatch.jobs.commands.watching import STEP_KINDS
from kernelwatch.jobs.tuning import sides
from kernelwatch.jobs.tuning.surveying import Surveyor
from kernelwatch.project import new_history
from kernelwatch.remedies import known
from kernelwatch.remedies.remedy import Remedy
from kernelwatch.remedies.script import KnownWayRound, Script
from kernelwatch.watcher.messages import Setup
from kernelwatch.watcher.surveys.facts import DeviceFacts

TRAINING = """\
import io
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(8, 8)
    def forward(self, x, edges, adj):
        x = F.dropout(self.conv(x, edges), 0.5, self.training)
        return torch.spmm(adj, x)

def score(net, edges):
    return net(x, edges, adj)[rows].square().mean()

torch.manual_seed(0)
x, edges, rows = torch.randn(50, 8), torch.randint(50, (2, 200)), torch.randint(50, [20])
adj = torch.sparse_coo_tensor(edges, torch.ones(200), (50, 50))
model = Net()
optimizer = torch.optim.Adam(model.parameters())
for run in range(2):
    for epoch in range(20):
        optimizer.zero_grad()
        loss = score(model, edges)
        loss.backward()
        optimizer.step()
        last = loss.item()
        torch.save(model.conv, io.BytesIO())
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """With every share so large that no remedy is thought too small to try."""
    folder = tmp_path_factory.mktemp("offers")
    (folder / "train.py").write_text(TRAINING)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        command = command_lines.command_from_words(["train.py"], may_be_installed=True)
        with sandbox.opened(folder, sandbox.Permissions()) as box:
            side = CommandSide("", "", sys.executable)
            launch = Launcher(new_history.stand_in(), (), command, box, None).prepare(side).launch()
            setup = Setup((str(folder),), STEP_KINDS, surveys=True)
            seen = Surveyor(box, launch, setup, lambda: None).surveyed()
    step = breakdown.step_breakdown(seen.timed, seen.profiled, "a CPU")
    calls = breakdown.costly_calls(seen.profiled, [str(folder)])
    return Script(
        seen.timed.facts,
        dataclasses.replace(step, phases=dict.fromkeys(step.phases, 0.2)),
        [dataclasses.replace(call, share=0.2) for call in calls],
        seen.timed.origin.users_files,
        cores=2,
        ways_round=[KnownWayRound("x[index]", "x.index_select(0, index)")],
        may_draw_otherwise=False,
    )


def offered(script, **changed):
    offers = known.all_offers(dataclasses.replace(script, _sources={}, **changed))
    return {getattr(offer, "name", offer.label): offer for offer in offers}


def on_a_gpu(script):
    facts = dataclasses.replace(script.facts, device=DeviceFacts("cuda:0", "", 1, True, True))
    return offered(script, facts=facts)


def edited(remedy):
    (file,) = sides.changed_script(frozenset([remedy])).files.values()
    return file.contents.decode()


def last_loss(code):
    names = {"__name__": __name__}
    exec(code, names)
    return names["last"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("accelerate", "tunedops.accelerate(model)\nfor run in"),
        ("cached", "GCNConv(8, 8, cached=True)"),
        ("csr", "adj = adj.to_sparse_csr()\nfor run in"),
        ("tunedops-matmul", "return tunedops.matmul(adj, x)"),
        ("tunedops-matmul", "adj = adj.coalesce()\nfor run in"),
        ("ways-round", "net(x, edges, adj).index_select(0, rows)"),
        ("fused-optimizer", "Adam(model.parameters(), fused=True)"),
        ("cuda-graph", "def captured_step():"),
    ],
)
def test_a_remedy_is_written_in_the_users_names_and_trains_alike(script, name, line):
    code = edited({**on_a_gpu(script), **offered(script)}[name])
    assert line in code
    assert last_loss(code) == pytest.approx(last_loss(TRAINING), rel=1e-3)


def test_extreme_values_are_tried_where_an_exponential_is_costly_on_the_cpu(script):
    assert "extreme-values" not in offered(script)
    elu = dataclasses.replace(script.calls[0], function="torch.nn.functional.elu")
    assert "extreme-values" not in offered(script, calls=[dataclasses.replace(elu, share=0.01)])
    assert "extreme-values" not in on_a_gpu(dataclasses.replace(script, calls=[elu]))
    code = edited(offered(script, calls=[elu])["extreme-values"])
    assert "elu(extreme_values)\nfor run in" in code
    assert last_loss(code) == last_loss(TRAINING)


def test_the_loops_tell_the_length_of_a_run_that_is_too_short_for_compiling(script):
    assert script.breakdown.run_steps == 40
    assert "longer than this whole run" in offered(script)["torch.compile"].reason
    endless = dataclasses.replace(script.breakdown, run_steps=None)
    code = edited(offered(script, breakdown=endless)["compile"])
    assert "fallback_random = True\nmodel.compile()\nfor run in" in code


@pytest.mark.parametrize(
    ("ending", "stays_offered"),
    [
        ("print(score(model, edges))", True),
        ("model.eval(); torch.save(model.state_dict(), 'last.pt')", True),
        ("score(model, edges.flip(0))", False),
        ("model(x, edges[:, :9], adj)", False),
        ("model.embed(x)", False),
        ("def test(edges): score(model, edges)\ntest(other)", False),
        ("edges = other\nprint(score(model, edges))", False),
        ("best = copy.deepcopy(model)", False),
        ("def test(net): pass\ntest(model)", False),
    ],
)
def test_nothing_is_cached_if_a_later_call_may_bring_another_graph(script, ending, stays_offered):
    path = Path(script.facts.loop.path)
    path.write_text(TRAINING + ending)
    try:
        assert ("cached" in offered(script)) == stays_offered
    finally:
        path.write_text(TRAINING)


def test_without_a_source_the_remedies_are_lines_to_paste(script, monkeypatch):
    path = Path(script.facts.loop.path)
    path.write_text("%time it is a notebook's")
    try:
        remedies = [one for one in offered(script).values() if isinstance(one, Remedy)]
    finally:
        path.write_text(TRAINING)
    pasted = {one.name: sides.changed_script(frozenset([one])).to_paste for one in remedies}
    assert pasted["accelerate"][0].lines == "import tunedops\ntunedops.accelerate(model)"
    assert pasted["fused-optimizer"][0].lines == "Adam(..., fused=True)"
    assert "cached" not in pasted
    monkeypatch.setattr(torch.optim.Adam, "__init__", torch.optim.Adam.__init__)
    exec(pasted["fused-optimizer"][0].statement, {})
    assert torch.optim.Adam([torch.ones(1)], fused=False).defaults["fused"]
