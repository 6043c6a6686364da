"""`kernelwatch tune -- train.py`, on scripts whose time is spent asleep, so that it is known."""

import json
import subprocess

import pytest
from support.commands import check, kernelwatch

# A step sleeps for 20 ms in its loader, of which a worker hides half, and for 10 ms in its model.
SLEEPER = """
import os, time, torch
torch.set_num_threads(1)
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 100
    def __getitem__(self, at):
        time.sleep(0.02)
        return torch.full([4], at / 100)
class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.01)
        return super().forward(x)
model = Net(4, 1)
loader = torch.utils.data.DataLoader(Slow(), num_workers=0)
open("log", "w").close()
for x in loader:
    model.zero_grad()
    (model(x).square().mean() * torch.get_num_threads()).backward()
"""


def tune(folder, *arguments):
    return kernelwatch(folder, "tune", *arguments)


def test_the_best_set_is_a_patch_and_what_changes_the_results_is_left_out(tmp_path):
    (tmp_path / "train.py").write_text(SLEEPER)
    answer = tune(tmp_path, "--patch", "faster.diff", "--json", "--", "train.py")
    assert answer.status == 0, answer.text
    assert (tmp_path / "train.py").read_text() == SLEEPER and not (tmp_path / "log").exists()

    step = answer.report["breakdown"]
    assert step["run_steps"] == 100
    assert max(step["phases"], key=step["phases"].get) == "waiting for data"
    assert [one["line"] for one in step["lines"][:2]] == ["train.py:7", "train.py:11"]
    threads = [one for one in answer.report["tried"] if one["remedies"][0].startswith("threads")]
    assert threads and {one["effect"] for one in threads} == {"other results"}
    assert answer.report["best"], answer.report["tried"]
    (advised,) = answer.report["best"]["remedies"]
    assert advised.startswith("workers-") and answer.report["best"]["rehearsal"]["has_ended"]
    subprocess.run(["git", "apply", "faster.diff"], cwd=tmp_path, check=True)
    assert "num_workers=0" not in (tmp_path / "train.py").read_text()


GRAPHS = """
import time, torch
from torch_geometric.nn import GCNConv
edges, x = torch.randint(20, (2, 50)), torch.randn(20, 4)
class Trainer:
    def __init__(self):
        self.net = GCNConv(4, 1)
        self.optimizer = torch.optim.Adam(self.net.parameters())
    def fit(self, epochs):
        for epoch in range(epochs):
            self.net.train()
            self.net(x, edges).sum().backward()
            self.optimizer.step()
            self.net.eval()
            time.sleep(0.03)
            self.net(x, edges)
trainer = Trainer()
for batch, _ in zip(*[range(60), range(60)]):  # an evaluation, which is not what is to be tuned
    trainer.net(x, edges)
trainer.fit(30)
"""


def test_the_profile_alone_tells_of_a_validation(tmp_path):
    (tmp_path / "train.py").write_text(GRAPHS)
    answer = tune(tmp_path, "--profile-only", "--", "train.py")
    assert answer.status == 0, answer.text
    assert "Of that time: validation" in answer.text
    assert "Your slowest lines:" in answer.out and "train.py:15" in answer.out
    assert "remedy" not in answer.out


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("raise ValueError('no data')", [], "fails as it is. It crashed: train.py, line 1"),
        ("print()", [], "no Python process was seen to import torch"),
        ("import torch; torch.nn.Linear(1, 1)(torch.ones(1))", [], "ends after 1 step,"),
        ("print()", ["--patch", "train.py"], "train.py is no patch"),
    ],
)
def test_what_cannot_be_tuned_gets_its_cause(tmp_path, script, options, cause):
    (tmp_path / "train.py").write_text(script)
    answer = tune(tmp_path, *options, "--", "train.py")
    assert answer.status == 2 and cause in answer.text
    assert (tmp_path / "train.py").read_text() == script


CAPTURED = """
import sys, torch, tunedops
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)).cuda()
optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(16, 8).cuda()
def step(x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
if sys.argv[1] != "plain":
    step = tunedops.capture(step)
for number in range(300):
    step(2 * x if sys.argv[1] == "wrong" and number > 4 else x)
assert sys.argv[1] == "plain" or tunedops.captured(step) == "replayed"
"""


@pytest.mark.gpu
def test_a_check_counts_the_replays_of_a_captured_step_and_compares_their_losses(tmp_path):
    (tmp_path / "train.py").write_text(CAPTURED)
    varied = ["--vary", "way=plain,captured,wrong"]
    answer = check(
        tmp_path, *varied, "--to-end", "--budget", 3, "--json", "--", "train.py", "{way}"
    )
    captured, wrong = answer.report["checks"]
    assert captured["extent"].startswith("in the whole run of 300 steps"), json.dumps(captured)
    assert captured["results"][0]["agreement"] == "equal within rounding"
    assert wrong["results"][0]["note"].startswith("the loss of step 6")
