"""What the harnesses have found, each with others of its kind."""

import pytest

from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.problems import PolicyError

POLICY = "statelatch: 1\nname: a\ninitial: s\nstates: {s: {actions: [a]}}\nactions: {a: {}}\n"
DOUBLINGS = ", ".join(f"&n{n + 1} [*n{n}, *n{n}]" for n in range(28))


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        (POLICY + r'description: "\U99999999"', 6, "an escape"),
        (POLICY + r'description: "\U00110000"', 6, "an escape"),
        ("%YAML 1.3\n---\n" + POLICY, 1, "version"),
        ("%YAML 1.1\n---\n" + POLICY, 1, "only YAML 1.2"),
        (POLICY + "constants:\n  n: " + "9" * 5000, 7, "cannot be read"),
        (POLICY + "constants:\n  n: 0x_", 7, "cannot be read"),
        (POLICY + "constants:\n  n: !!int '['", 7, "as a tag"),
        (POLICY + "constants: {n: &n [*n, *n]}", 1, "its own anchor"),
        (POLICY + "limits: &n {<<: *n}", 1, "its own anchor"),
        (POLICY + f"constants: {{n: [&n0 [1], {DOUBLINGS}]}}", 1, "repeat too much"),
        (POLICY + f"protos: [{'a' * 300}]", 6, "there is no file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_a_library_cannot_take_is_a_problem_with_a_place(tmp_path, text, line, complaint):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(PolicyError) as raised:
        load_policy(tmp_path / "policy.yaml")
    assert any(p.line == line and complaint in p.message for p in raised.value.problems)
