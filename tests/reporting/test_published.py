"""What a user's check is told of kernelwatch's own history."""

import dataclasses
import json

import pytest
from support.findings import History, dropout, recorded
from support.results import gap, paired

from kernelwatch.cli.main import main
from kernelwatch.measure.calls import notation
from kernelwatch.reporting import published
from kernelwatch.reporting.grouping import step_groups
from kernelwatch.results.causes import Deviation, FirstDifference
from kernelwatch.results.operators import OperatorChange, Usage
from kernelwatch.results.verdicts import Comparison, Verdict


def published_dropout():
    history = dropout()
    return published.to_json(step_groups.group_by_cause(history.steps, history.series))


@pytest.mark.parametrize(
    ("operator", "before", "after", "is_known"),
    [
        ("aten::bernoulli_", "1.13.1+cu117", "2.2+cpu", True),
        ("aten::bernoulli_", "2.0", "2.1", True),
        ("aten::bernoulli_", "2.1", "2.2", False),
        ("aten::bernoulli_", "2.0", "2.3", False),
        ("aten::bernoulli_", "2.0", "2.0", False),
        ("aten::bernoulli_", "", "2.1", False),
        ("aten::mm", "2.0", "2.1", False),
    ],
)
def test_a_check_is_told_what_the_history_knows_of_its_operator(
    tmp_path, monkeypatch, operator, before, after, is_known
):
    (path := tmp_path / "file").write_text(published_dropout())
    assert [entry["fixed_in"] for entry in json.loads(path.read_text())] == ["2.3"]
    monkeypatch.setattr(published.new_history, "shipped", lambda name: path)
    change = OperatorChange(operator, Usage(1, 1, 0), Usage(1, 2, 0))
    slower = Comparison("step", (), "1", "seconds", Verdict.SLOWER, 4, operators=(change,))
    text = published.matching(slower, before, after)
    assert ("Fixed in torch 2.3" in text and "2.4× faster" in text) == is_known
    assert ("on the CPU between torch 2.0 and 2.1." in text) == is_known
    assert not published.matching(dataclasses.replace(slower, params=("'cuda'",)), before, after)


def test_outside_a_history_regressions_lists_the_published_findings(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").write_text(published_dropout())
    monkeypatch.setattr(published.new_history, "shipped", lambda name: tmp_path / "file")
    monkeypatch.chdir(tmp_path)
    assert main(["regressions", "--from", "2.0", "--to", "2.2", "-b", "bernoulli"]) == 0
    assert "1. `F.dropout(x, 0.5)` became 12× slower" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ([], ["mm"]),
        (["slower"], ["mm", "bmm"]),
        (["-b", "bmm"], ["bmm"]),
        (["--from", "2.0", "--to", "2.3"], ["bmm"]),
    ],
)
def test_a_published_cause_is_listed_once_unless_it_is_searched(
    tmp_path, monkeypatch, capsys, options, listed
):
    lead = published.PublishedFinding(None, "seconds", "2.0", "2.1", "2.2", "mm slower")
    other = dataclasses.replace(lead, fixed_in=None, text="bmm slower", leads_its_cause=False)
    monkeypatch.setattr(published, "entries", lambda: [lead, other])
    monkeypatch.chdir(tmp_path)
    assert main(["regressions", "--json", *options]) == 0
    assert [one["text"].split()[0] for one in json.loads(capsys.readouterr().out)] == listed


@pytest.mark.parametrize(
    ("users_call", "is_known"),
    [
        ("torch.cumsum(bf16[9, 3], 0)", True),
        ("torch.cumsum(f32[9, 3], 0)", False),
        ("bf16[9].cumprod(0)", False),
    ],
)
def test_a_finding_of_the_table_is_known_by_its_function_and_dtype(
    tmp_path, monkeypatch, users_call, is_known
):
    case = recorded("bf16[2048, 64].cumsum(1)")
    history = History({case: paired(1e-3)}, {case: gap("wrong result")})
    groups = step_groups.group_by_cause(history.steps, history.series)
    (path := tmp_path / "file").write_text(published.to_json(groups))
    monkeypatch.setattr(published.new_history, "shipped", lambda name: path)
    call = notation.parse_row(users_call, "cpu")
    found = FirstDifference(call.function, "", "", False, True, Deviation.VALUES, 1.0, call)
    assert ("wrong result" in published.wrong_result(found, "2.1")) == is_known
