import re

import pytest

from statelatch_sidecar.cli.commands import MODULES
from tests.cli.running import output, statelatch


@pytest.mark.parametrize("word", ["--help", "help"])
def test_the_help_has_each_command_once_under_its_job(word):
    text = output(word)
    assert re.findall(r"(?m)^  ([a-z]+) ", text) == list(MODULES)
    assert "Answer reviews and holds:\n  reviews " in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("name", MODULES)
def test_each_command_describes_itself(name):
    assert output(name, "--help").startswith(f"usage: statelatch {name} ")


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
def test_a_wrong_command_gets_a_hint(arguments, hint):
    done = statelatch(*arguments)
    assert done.returncode == 2 and hint in done.stderr
