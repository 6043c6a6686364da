"""`kernelwatch check old new -- train.py`: what goes wrong anywhere in a run is found."""

from xml.etree import ElementTree

import pytest
from support.commands import PROLOGUE, add_environment, check


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("verdicts")
    for name in ("old", "new"):
        add_environment(path / name)
    return path


def checked(folder, script, *options):
    (folder / "train.py").write_text(PROLOGUE + script)
    return check(folder, "old", "new", *options, "--", "train.py")


def test_a_crash_after_training_is_one_row_with_the_users_frames_and_the_whole_message(folder):
    script = """
def save():
    if NEW: raise ValueError("\\x1b[1mcannot save\\x1b[0m\\n" + "so " * 150 + "do this instead")
for _ in range(12): step()
save()
"""
    answer = checked(folder, script)
    assert answer.status == 1 and "\x1b" not in answer.out
    assert "train.py, line 13 → train.py, line 11: ValueError: cannot save" in answer.text
    assert answer.text.count("do this instead") == 1
    assert max(map(len, answer.out.splitlines())) <= 100


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ("for _ in range(4 if NEW else 20): step()", 1, "new ends after 4 steps, against 20"),
        ("step(); sys.exit(3 * NEW)", 1, "exited with status 3"),
        ("import ctypes; step(); NEW and ctypes.string_at(0)", 1, "line 9: Segmentation fault"),
        (
            "import threading; step(); threading.Thread(target=lambda: 1 / (not NEW)).start()",
            1,
            "train.py, line 9: ZeroDivisionError",
        ),
        ("step(); assert NEW", 2, "Nothing was compared: only the earlier side fails"),
        ("import socket; socket.create_connection(('localhost', 9))", 2, "or add --network"),
    ],
)
def test_another_end(folder, script, status, message):
    answer = checked(folder, script)
    assert answer.status == status and message in answer.text


def test_a_limit_of_time_that_ends_the_later_side_first_is_no_fault(folder):
    script = "step(); end = time.time() + (2.5 if NEW else 3.5)\nwhile time.time() < end: step()"
    answer = checked(folder, script, "-b", "peak")
    assert answer.status == 0, answer.text


def test_a_file_that_is_saved_meanwhile_voids_the_check(folder):
    script = "step(); open(__file__, 'a').write('#')"
    answer = checked(folder, script, "--writable", "train.py")
    assert answer.status == 2 and "train.py was saved while the check" in answer.text


def test_a_late_nan_is_a_wrong_result(folder):
    script = "for n in range(1, 10**6): x = x * (float('nan') if NEW and n > 20 else 1); step()"
    answer = checked(folder, script)
    assert answer.status == 1 and "NaN or infinite from step 21" in answer.text


def test_a_gradient_of_the_wrong_sign_fails_unless_results_are_ignored(folder, tmp_path):
    script = "if NEW: model.weight.register_hook(torch.neg)\nfor _ in range(12): step()"
    answer = checked(folder, script, "-b", "peak", "--junit", tmp_path / "junit")
    assert answer.status == 1 and "Verdict: the results differ" in answer.text
    assert "the gradient of Linear.weight has the opposite sign" in answer.text
    assert ElementTree.parse(tmp_path / "junit").getroot().get("failures") == "1"
    assert checked(folder, script, "-b", "peak", "--ignore-results").status == 0


def test_a_validation_counts_in_time_and_memory_and_a_leak_on_both_sides_is_told(folder):
    script = """
kept = []
def validate():
    model.eval()
    torch.ones(100_000_000 if NEW else 1)
    time.sleep(1.5 if NEW else 0.05)
for n in range(1, 65):
    model.train(); step(); kept.append(torch.ones(250_000))
    if n % 30 == 0: validate()
"""
    answer = checked(folder, script, "--json", "--to-end")
    time, peak = answer.case("time"), answer.case("peak_memory")
    assert answer.status == 1 and time["verdict"] == peak["verdict"] == "slower"
    assert (time["lines"][0]["function"], time["lines"][0]["line"]) == ("validate", "train.py:14")
    assert peak["after"] - peak["before"] == pytest.approx(4e8, rel=0.1)
    assert "the validation after step 30" in peak["note"]
    assert answer.report["extent"] == "in the whole run of 64 steps, with 2 validations"
    assert any("Both sides hold 1 MB more with each step" in w for w in answer.report["warnings"])


def test_sides_that_cannot_run_at_once_run_apart(folder, tmp_path):
    script = f"""
import fcntl
card = open({str(tmp_path / "card")!r}, "a")
try: fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: raise RuntimeError("CUDA out of memory")
for _ in range(20): step(0.1 if NEW else 0.02)
"""
    answer = checked(folder, script, "--writable", tmp_path, "-b", "track_time")
    assert answer.status == 1 and "one after the other" in answer.text
    assert "× slower, in the whole run of 20 steps" in answer.text


def test_what_is_compiled_once_among_the_first_steps_is_not_taken_for_a_slowdown(folder):
    script = """
kernel = os.path.join(os.environ["TUNEDOPS_CACHE"], "late kernel")
for number in range(40):
    if NEW and number == 5 and not os.path.exists(kernel):
        time.sleep(2)
        open(kernel, "w").close()
    step(0.005 if NEW else 0.03)
"""
    answer = checked(folder, script, "--json", "--budget", 10)
    assert answer.case("time")["verdict"] == "faster" and answer.case("time")["ratio"] < 0.6


def test_a_side_that_compiles_for_long_has_not_stalled(folder):
    script = """
cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
for number in range(20):
    while NEW and number == 3 and len(os.listdir(cache)) < 12:
        open(os.path.join(cache, str(time.time())), "w").close()
        time.sleep(1)
    step()
"""
    answer = checked(folder, script, "--json", "--budget", 3)
    assert answer.case("time")["verdict"] != "broken"
