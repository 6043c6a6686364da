"""What a history publishes of a command, and what a bug report says of its environments."""

from pathlib import Path

import pytest

from kernelwatch.asv_plugin.followed_commands import _fit_to_publish
from kernelwatch.jobs.commands.reproducing import _without_paths


@pytest.mark.parametrize(
    ("word", "published"),
    [
        (f"{Path.home()}/clients/acme/x.csv", "x.csv"),
        ("--data=/mnt/Acme Trial/x.csv", "--data=x.csv"),
        ("/project/data/x.csv", "data/x.csv"),
        ("/other/project/x.csv", "x.csv"),
        ("https://hooks.example.com/services/T0/abcdefgh", "hooks.example.com/***"),
    ],
)
def test_a_published_word_has_no_folder_and_no_key(word, published):
    assert _fit_to_publish(Path("/project"), [word]) == [published]


@pytest.mark.parametrize(
    ("text", "reported"),
    [
        ("ImportError: /a/Acme Trial/lib/x.so: undefined", "ImportError: <path>: undefined"),
        ("TORCH_HOME unset → clients/acme, threads 2", "TORCH_HOME unset → <path>, threads 2"),
    ],
)
def test_a_bug_report_has_no_path(text, reported):
    assert _without_paths(text) == reported
