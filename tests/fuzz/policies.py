"""Policies: one loads and can decide, or each of its problems has a place in the file."""

import random
import re
import shutil
import tempfile
from pathlib import Path

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.problems import PolicyError
from tests.server.calls import PROTO, YAML
from tests.support.policies import EXAMPLES, write_policy
from tests.support.script import Script

WORDS = [
    *["&a ", "*a", "<<: ", "!!", "? ", "|\n", ">-\n", "---\n", "%YAML 1.1\n---\n", "~", "[]", "{}"],
    *[".inf", ".nan", "0x1f", "0o7", "1_0", "-1", "1e999", "9" * 30, "9" * 64, "0x_", "!!int "],
    *["2024-13-45", "true", "٣"],
    *['"\\0"', '"\\ud800"', '"\\U99999999"', "\x85", "\u2028", "订", "${", "{{", "}}", "{%"],
    *[".all(x, ", ".map(x, ", "has(", "sum(", "cel.bind(", ".?", "params.", "session.", " in "],
]

# Only the YAML varies: protoc reads the protos, and its results are kept.
_FOLDER = tempfile.TemporaryDirectory()
_PATH = write_policy(Path(_FOLDER.name), YAML, PROTO)
_SHOP = _PATH.read_bytes()
for _proto in EXAMPLES.glob("*/*.proto"):
    shutil.copy(_proto, _FOLDER.name)


def seeds():
    yield _SHOP
    yield b"statelatch: 1\nname: a\ninitial: s\nstates: {s: {actions: [a]}}\nactions: {a: {}}\n" + (
        b"constants: {n: 1, t: a, l: [1.5], m: {k: true}}\nguards: [{name: g, require: n > 0}]\n"
    )
    for name in ("chat", "gateway", "ordering", "returns"):
        yield (EXAMPLES / name / "policy.yaml").read_bytes()


def mutate(data, seed):
    """Most changes of a byte end in the YAML parser, so this replaces one whole word."""
    chance = random.Random(seed)
    found = list(re.finditer(rb"""[\w.]+|"[^"\n]*"|(?<=: )[^\n]+""", data))
    if not found:
        return data
    old, other = chance.choice(found), chance.choice(found)[0]
    word = chance.choice(WORDS).encode()
    new = chance.choice([word, other, old[0] + word, b"[%s]" % word, b"{%s: %s}" % (word, other)])
    return data[: old.start()] + new + data[old.end() :]


def check(data):
    _PATH.write_bytes(data)
    try:
        policy = load_policy(_PATH)
    except PolicyError as error:
        assert error.problems
        lines = len(data.splitlines()) + 1
        for problem in error.problems:
            assert problem.message and problem.line >= 1 and problem.column >= 1, problem
            assert problem.file != str(_PATH) or problem.line <= lines, problem
        # A terminal must be able to show it.
        str(error).encode()
        return
    try:
        script = Script(policy)
    except CallError:
        return
    for action in policy.actions:
        if script.propose(action, {}).verdict == "allow":
            script.report("{}")
