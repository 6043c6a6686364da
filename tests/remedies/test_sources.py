"""Edits leave the rest of a file as it is, and their patch gives the bytes that were measured."""

import ast
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.remedies.known.capture import as_captured_function
from kernelwatch.remedies.sources import edits, patches, patterns, steps
from kernelwatch.remedies.sources.edits import ConflictingEdits, Insertion, Wrapping
from kernelwatch.remedies.sources.files import ScriptFile
from kernelwatch.watcher.surveys.facts import StepLines

TRAINING = """\
import os
os.environ["A"] = "é"
import torch

def main():
    optimizer = torch.optim.Adam(by["é"].parameters())  # é
    for batch in loader:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
"""
TUNED = """\
import os
os.environ["A"] = "é"
import torch
import tunedops

@tunedops.capture
def captured_step(optimizer, batch):
    optimizer.zero_grad()
    with autocast:
        loss = model(batch)
    loss.backward()
    optimizer.step()


def main():
    optimizer = torch.optim.Adam(by["é"].parameters(), fused=True)  # é
    faster(model)
    for batch in loader:
        captured_step(optimizer, batch)
"""


def source(folder, text, name="train.py"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return ScriptFile(path)


def line_of(file, text):
    return next(at for at, line in enumerate(file.lines, 1) if text in line)


def block(file, forward="model("):
    lines = (line_of(file, text) for text in (forward, ".backward(", ".step("))
    return steps.step_block(file, StepLines(str(file.path), *lines))


def with_every_kind_of_edit(file):
    call = file.only_call(line_of(file, "Adam"), "Adam")
    changes = [
        *edits.with_keywords(file, call, {"fused": "True"}),
        Insertion(file.statement_before_loop(line_of(file, ".step("), "model"), "faster(model)"),
        as_captured_function(block(file)),
        Wrapping(block(file).forward_pass, "with autocast:"),
    ]
    return edits.edited(file, changes, ["tunedops", "torch"])


SAVED = {
    "plain": lambda text: text.encode(),
    "on Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "with tabs": lambda text: text.replace("    ", "\t").encode(),
    "in Latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
}


@pytest.mark.parametrize("way", SAVED)
def test_edits_keep_the_way_in_which_a_file_was_saved(tmp_path, way):
    file = source(tmp_path, SAVED[way](TRAINING))
    assert with_every_kind_of_edit(file).contents == SAVED[way](TUNED)


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]])
@pytest.mark.parametrize("way", [*SAVED, "without a last newline"])
def test_the_patch_gives_what_was_measured(tmp_path, monkeypatch, way, tool):
    monkeypatch.chdir(tmp_path)
    saved = SAVED.get(way, lambda text: text.rstrip().encode())
    file = source(tmp_path, saved(TRAINING), "my train.py")
    edited = with_every_kind_of_edit(file)
    subprocess.run(tool, input=patches.unified({file: edited}), check=True)
    assert file.path.read_bytes() == edited.contents


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("f(a)", {"workers": 4}),
        ("f(a, workers=0, size=(2))", {"workers": 4, "size": 2}),
        ("f(\n  a,\n  size=2,  # (why)\n)", {"size": 2, "workers": 4}),
        ("f(a, **options)", {"size": 1, "workers": 4}),
        ("f(\n  a,\n  workers=(1 +\n 2))", {"workers": 4}),
        ("f(one for one in a)", None),
        ("f((a))", None),
    ],
)
def test_a_keyword_is_set_however_the_call_is_written(tmp_path, call, expected):
    file = source(tmp_path, f"found = {call}\n")
    changes = edits.with_keywords(file, file.only_call(1, "f"), {"workers": "4"})
    names = {"f": lambda a, **given: given, "a": [], "options": {"size": 1, "workers": 0}}
    if changes:
        exec(edits.edited(file, changes, []).contents, names)
    assert names.get("found") == expected


def test_a_moved_step_is_shown_as_it_was_meant(tmp_path):
    hunks = with_every_kind_of_edit(source(tmp_path, TRAINING)).hunks
    sizes = [(hunk.line, len(hunk.removed), len(hunk.added)) for hunk in hunks]
    assert sizes == [(4, 0, 1), (5, 0, 9), (6, 1, 1), (7, 0, 1), (8, 4, 1)]


def test_a_variable_that_is_only_sometimes_set_cannot_be_returned(tmp_path):
    lines = ["loss = model(b)", "if early:\n        aux = 1", "loss.backward()", "o.step()"]
    step = block(source(tmp_path, "\n    ".join(["for b in x:", *lines, "print(aux)"])))
    assert not step.always_sets_outputs(step.work_on_tensors)


def test_two_edits_of_the_same_code_are_refused(tmp_path):
    file = source(tmp_path, "y = f(g(x))\n")
    both = [edits.replaced(file.only_call(1, name), "0") for name in "fg"]
    with pytest.raises(ConflictingEdits):
        edits.edited(file, both, [])


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("if main:\n  model = 1\n  for e in x:\n    for b in e:\n      HERE()\n", 3),
        ("for run in x:\n  model = 1\n  for e in x:\n    HERE()\n", 3),
        ("for model in x:\n  other()\n  HERE(\n   model)\n", 3),
        ("for run in x:\n  def train(model):\n    while True:\n      HERE()\n", 3),
        ("try:\n  for e in x:\n    HERE()\nfinally:\n  pass\n", 2),
        ("model = 1; HERE()\n", None),
        ("model = HERE(model)\n", None),
    ],
)
def test_a_line_about_the_model_goes_before_the_outermost_loop_that_keeps_it(tmp_path, code, place):
    file = source(tmp_path, code)
    statement = file.statement_before_loop(line_of(file, "HERE"), "model")
    assert (statement and statement.lineno) == place


# Statements that may stand in a step, with numbers in the place of tensors.
BETWEEN = [
    "total += float(loss)",
    "losses.append(float(loss))",
    "loss = loss * scale",
    "scale = scale + 1",
    "state = state + batch",
    "extra = sum(batch * k for k in range(3))",
    "loss = loss + len(losses)",
    "seen = float(loss); loss += 1".replace("; ", "\n        "),
    "if batch % 2:\n            half = batch\n            loss += half",
]
AROUND_A_STEP = """\
class Optimizer:
    def zero_grad(self): log.append("zero")
    def step(self): log.append("step")
    def backward(self, loss): log.append(loss)
optimizer, model, scale = Optimizer(), lambda x, state: 3 * x + state, 2
{opening}
    total, losses, state, extra, seen, scale = 0, [], 1, 0, 0, 2
    for batch in range(4):
        optimizer.zero_grad( )
        batch = batch + 1
        loss = model(batch, state)
        {before}
        optimizer.backward( loss)
        {after}
        optimizer.step( )
        log.append(loss)
    log.append((total, losses, state, extra, seen, scale))
{closing}
"""


def logged_by(code):
    capture = type("tunedops", (), {"capture": staticmethod(lambda step: step)})
    names = {"log": [], "tunedops": capture}
    exec(code, names)
    return names["log"]


@given(st.lists(st.sampled_from(BETWEEN), max_size=5), st.integers(0, 5), st.booleans())
def test_a_step_does_the_same_once_it_is_a_function(tmp_path_factory, extra, split, in_function):
    text = AROUND_A_STEP.format(
        opening="def train():" if in_function else "if True:",
        before="\n        ".join(extra[:split]),
        after="\n        ".join(extra[split:]),
        closing="train()" if in_function else "",
    )
    file = source(tmp_path_factory.mktemp("step"), text)
    lines = (line_of(file, part) for part in ("= model(", "backward( ", "step( "))
    step = steps.step_block(file, StepLines("", *lines))
    assert logged_by(edits.edited(file, [as_captured_function(step)], []).contents) == logged_by(
        text
    )


def test_bookkeeping_and_the_copy_to_the_gpu_stay_outside_the_captured_step(tmp_path):
    file = source(
        tmp_path,
        """\
for batch in loader:
    optimizer.zero_grad()
    batch = batch.to(device)
    loss = model(batch)
    loss.backward()
    total += loss.item()
    norm = float(model.weight.norm())
    if math.isnan(loss.item()):
        optimizer.zero_grad()
    optimizer.step()
""",
    )
    moved = [statement.lineno for statement in block(file).work_on_tensors]
    assert moved == [2, 4, 5, 7, 8, 10]


@pytest.mark.parametrize("statement", ["if bad: continue", 'note = """a\n  b"""', "a = 1; b = 2"])
def test_a_step_that_moving_would_change_is_left_alone(tmp_path, statement):
    lines = ["for b in x:", "loss = model(b)", statement, "loss.backward()", "optimizer.step()"]
    assert block(source(tmp_path, "\n    ".join(lines))) is None


@pytest.mark.parametrize(
    ("code", "pattern", "replacement", "expected"),
    [
        (
            "(a + b)[rows.long()]",
            "x[i]",
            "x.index_select(0, i)",
            "(a + b).index_select(0, rows.long())",
        ),
        ("a[rows, 0]", "x[i]", "x.index_select(0, i)", None),
        ("nn.functional.embedding(i, w)", "F.embedding(i, x)", "x[i]", "w[i]"),
        ("self.embedding(i, w)", "F.embedding(i, x)", "x[i]", None),
        ("a.gather(1, i)", "x.gather(0, i)", "x[i]", None),
        ("f(a)[i]", "x[i]", "x.gather(0, i.expand(x.size(1)))", None),
        ("a[i]", "x[i]", "x[i] / degree", None),
    ],
)
def test_an_expression_is_rewritten_only_if_it_has_the_form(code, pattern, replacement, expected):
    assert patterns.rewritten(ast.parse(code, mode="eval").body, pattern, replacement) == expected
