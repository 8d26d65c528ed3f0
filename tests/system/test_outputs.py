"""An output is made aside, and put in place at the end."""

import pytest

from alexnet.errors import UserError
from alexnet.system.files import outputs
from tests.support import running, wait_until

NAMES = ["a.txt", "b.txt"]


def write(folder, **texts):
    with outputs(folder, NAMES) as drafts:
        for name, text in texts.items():
            (drafts / f"{name}.txt").write_text(text)


def contents(folder):
    return {path.stem: path.read_text() for path in folder.glob("*.txt")}


def test_a_file_that_is_not_written_again_is_stale(tmp_path):
    write(tmp_path, a="1", b="1"), write(tmp_path, a="2")
    assert contents(tmp_path) == {"a": "2"}


def test_a_kill_loses_nothing_and_the_next_command_tidies_up(tmp_path):
    write(tmp_path, a="1", b="1")
    script = f"""
import pathlib, time
from alexnet.system.files import outputs
with outputs(pathlib.Path(), {NAMES}) as drafts:
    (drafts / "a.txt").write_text("half")
    time.sleep(600)
"""
    with running("-c", script, cwd=tmp_path) as process:
        wait_until(lambda: list(tmp_path.glob(".*/*/a.txt")), process)
    assert contents(tmp_path) == {"a": "1", "b": "1"}
    write(tmp_path, b="2")
    assert contents(tmp_path) == {"b": "2"} and not list(tmp_path.glob(".*/*"))


@pytest.mark.parametrize(
    "meanwhile",
    [lambda folder: write(folder, a="theirs"), lambda f: (f / "a.txt").write_text("theirs")],
    ids=["another command", "the user"],
)
def test_what_was_written_meanwhile_stays_and_so_do_the_results(tmp_path, meanwhile):
    with pytest.raises(UserError, match="written meanwhile"), outputs(tmp_path, NAMES) as drafts:
        (drafts / "a.txt").write_text("ours")
        meanwhile(tmp_path)
    assert contents(tmp_path) == {"a": "theirs"}
    assert contents(next(tmp_path.glob("results-*"))) == {"a": "ours"}
