from kernelwatch.measure import devices
from kernelwatch.studies import race


def test_each_case_is_scored_against_its_own_fastest_peer(capsys):
    score = race.Score(devices.Cpu(), "ours")
    assert score.cells("step", {"ours": 1e-3, "a": 9e-3, "b": 8e-3}) == ["1", "8 b", "8.00"]
    assert score.cells("step", {"ours": 2e-3, "a": 1e-3, "b": 8e-3}) == ["2", "1 a", "0.50"]
    score.summarise()
    assert "step: geometric mean 2.00×, worst 0.50×" in capsys.readouterr().out
