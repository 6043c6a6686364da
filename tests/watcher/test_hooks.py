"""What counts as a step. The hooks change torch for good, so each script has its own process."""

import subprocess
import sys
from pathlib import Path

RECORDING = """
import sys, torch
from unittest import mock
from kernelwatch.watcher import hooks
marks = []
watcher = mock.Mock(step=lambda kind, number=1: marks.append(kind.name[0]))
watcher.note_validation = lambda: marks.append("v")
installed = hooks.Hooks(watcher)
def tell(): print("".join(marks)); marks.clear()
"""
STEPS = """
import torch._dynamo
installed.hide_from_compiler(torch._dynamo)
from torch.utils.checkpoint import checkpoint
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
x = torch.ones(1, 2, requires_grad=True)

torch.nn.MSELoss()(model(x), x[:, :1]); tell()
assert len(torch.fx.symbolic_trace(model).graph.nodes) == 4; tell()
graphs = []
compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(1) or graph)
compiled(x); compiled(x); tell()
checkpoint(model, x, use_reentrant=True).sum().backward(); compiled(x); tell()
assert len(graphs) == 1
torch.autograd.grad(model(x).sum(), x); torch.func.grad(torch.sum)(x); tell()

class Wrapped(torch.optim.SGD):
    def step(self): super().step()
kinds = {"a": torch.optim.SGD, "b": Wrapped, "c": torch.optim.Adam}
made = {name: kind([torch.ones(1)], 1) for name, kind in kinds.items()}
torch.optim.lr_scheduler.StepLR(made["a"], 1)
for name in "ababab" + "cccc":
    marks.append(name); made[name].step()
tell()
"""


def test_steps_are_marked_once_and_tracers_find_torch_as_they_expect():
    output = subprocess.check_output([sys.executable, "-c", RECORDING + STEPS], text=True)
    assert output.splitlines() == ["M", "", "MM", "MB", "B", "aObaObaObccOcOcO"]


CAPTURED = """
import time
from support.tapes import TapeRecorder
from tunedops.batches import steps
installed.make_way_for_capture(steps)
watcher.recorder.note_loss = lambda loss: marks.append(f"l{time.time() and ''}")
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def step(x):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
captured = steps.CapturedStep(step, TapeRecorder())
while captured.status != "replayed" and len(marks) < 20:
    captured(torch.ones(3, 2))
print(captured.status); tell()
"""


def test_a_watched_step_is_still_captured_and_its_rehearsals_are_no_steps():
    tests = Path(__file__).parents[1]
    output = subprocess.check_output(
        [sys.executable, "-c", RECORDING + CAPTURED], text=True, cwd=tests
    )
    assert output.splitlines() == ["replayed", "MlBOlBO"]
