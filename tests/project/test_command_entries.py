import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.errors import UserError
from kernelwatch.project import command_entries
from kernelwatch.project.command_entries import CommandEntry

ENTRY = '[[command]]\nname = "train"\nrun = "train.py"\n'


def load(folder, text):
    (folder / command_entries.FILE_NAME).write_text(text)
    return command_entries.load(folder)


def test_an_entry_is_split_as_a_shell_would(tmp_path):
    text = ENTRY.replace("train.py", "bash -c 'a && b'") + 'python = ".venv"\nbudget = 30'
    assert load(tmp_path, text) == [
        CommandEntry("train", ("bash", "-c", "a && b"), python=".venv", budget=30)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnew_key = 1", "format 2 needs a newer kernelwatch"),
        (ENTRY.replace("[[command]]", "[command]"), "two pairs of brackets"),
        ('[[command]]\nname = "a"', "command 1 lacks run"),
        (ENTRY + "pyhton = 'x'", "unknown key 'pyhton'"),
        (ENTRY + ENTRY, "two commands have the name 'train'"),
        (ENTRY.replace('"train"', '"a.b"'), "only letters, digits"),
        (ENTRY.replace('"train"', '"spmm"'), "kernelwatch has benchmarks by the name"),
        (ENTRY.replace('"train.py"', '["train.py"]'), "run must be one text"),
        (ENTRY.replace("train.py", " "), "run must be a command"),
        (ENTRY.replace("train.py", "a 'b"), "No closing quotation"),
        (ENTRY.replace("train.py", "a.py && b.py"), "no shell reads run"),
        (ENTRY + "budget = 0", "budget must be a positive number"),
        (ENTRY + "budget = nan", "budget must be a positive number"),
        (ENTRY + "budget = '30'", "wrong type"),
        (ENTRY + "steps = 3", "steps must be at least 10"),
        (ENTRY + "folder = '../other'", "within the repository"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"commands\.toml: .*{message}"):
        load(tmp_path, text)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"], min_codepoint=1)), max_size=4))
def test_any_arguments_are_read_as_they_were_written(tmp_path_factory, arguments):
    folder = tmp_path_factory.mktemp("entries")
    entries = [CommandEntry(name, ("train.py", *arguments), "~/env", "src") for name in "ab"]
    for entry in entries:
        command_entries.add(folder, entry)
    assert command_entries.load(folder) == entries
