import pytest
from support import fresh
from support.cases import Misbehaving


@pytest.mark.parametrize(
    ("misdeed", "env", "outcome", "reason"),
    [
        ("creep", {"KERNELWATCH_MEMORY_GB": "1"}, "out of memory", "limit of 1.0 GB"),
        ("huge", {}, "out of memory", "allocate memory"),
        pytest.param("huge on cuda", {}, "out of memory", "CUDA", marks=pytest.mark.gpu),
        ("hang", {"KERNELWATCH_TIMEOUT": "1.5"}, "timed out", "limit of 1.5 s"),
        ("segfault", {}, "crashed", "SIGSEGV"),
        ("exit", {}, "crashed", "status 7"),
        ("raise", {}, "crashed", "directory: 'file.txt'"),
        ("unimplemented", {}, "unsupported", "not implemented for 'Bool'"),
        ("forget", {}, "crashed", "without this metric"),
    ],
)
def test_a_failure_is_an_outcome_and_spares_earlier_metrics(misdeed, env, outcome, reason):
    readings = fresh.measure(Misbehaving(misdeed), **env)
    assert readings["before"].value == 1
    assert (readings["after"].outcome, readings["after"].value) == (outcome, None)
    assert reason in readings["after"].reason
    assert "torch" in readings["after"].provenance
