from kernelwatch.reporting import progress


def test_a_log_gets_no_estimate_from_the_first_seconds(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    with progress.run_progress("a to c", points=3, later_points=6) as tell:
        for spent in (5, 20, 60):
            tell(spent, 240)
    assert capsys.readouterr().err.splitlines() == [
        "kernelwatch: a to c: measuring",
        "kernelwatch: a to c: about 4 min left, and 10 min for the remaining releases or commits",
    ]
