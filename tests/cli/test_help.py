import re

import pytest

from statelatch_sidecar.cli.commands import MODULES
from statelatch_sidecar.cli.main import main


def exit_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    return ended.value.code


@pytest.mark.parametrize("word", ["--help", "help"])
def test_the_help_has_each_command_once_under_its_job(word, capsys):
    assert exit_of(word) == 0
    text = capsys.readouterr().out
    assert re.findall(r"(?m)^  ([a-z]+) ", text) == list(MODULES)
    assert "Answer reviews and holds:\n  reviews " in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("name", MODULES)
def test_each_command_describes_itself(name, capsys):
    assert exit_of(name, "--help") == 0
    assert capsys.readouterr().out.startswith(f"usage: statelatch {name} ")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["aprove", "d-1"], "there is no command `aprove`; did you mean `approve`?"),
        (["SERVE"], "did you mean `serve`?"),
        (["zzz", "--help"], "there is no command `zzz`; `statelatch --help` lists them"),
        (["--data", "folder", "verify"], "name a command first"),
        ([], "name a command first"),
    ],
)
def test_a_wrong_command_gets_a_hint(arguments, hint, capsys):
    assert exit_of(*arguments) == 2
    assert hint in capsys.readouterr().err
