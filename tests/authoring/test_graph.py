import re

from statelatch_sidecar.authoring.graph import dot, entity_table, mermaid, tables
from statelatch_sidecar.cli.main import main
from tests.support import ROOT
from tests.support.policies import ORDERING, example, policy_from

AWKWARD = r"""
    initial: end
    states: {end: {actions: [go]}, a.b: }
    actions:
      go: {on_success: [{when: 'result == "<b>|#\\"', goto: a.b}]}
    events:
      back: {states: [a.b], steps: [{goto: end}]}
"""


def test_the_manuals_drawing_is_the_commands_output(capsys):
    assert main(["graph", str(ORDERING)]) == 0
    drawn = capsys.readouterr().out
    assert "flowchart" in drawn and drawn in (ROOT / "docs/guides/proving.md").read_text("utf-8")


def test_an_arrow_names_its_action_and_guards():
    pattern = r'"order_confirming" -> "executing" \[label="(.*)"'
    [arrow] = re.findall(pattern, dot(example("ordering")))
    assert {"confirm_order", "[within_credit]", "[confident, else review]"} < set(
        arrow.split(r"\n")
    )


def test_names_and_expressions_stay_text():
    policy = policy_from(AWKWARD)
    assert '-->|"go<br>when result == #34;#60;b#62;#124;#35;#92;#92;#34;"| s1' in mermaid(policy)
    assert 's1 -.->|"event back"| s0' in mermaid(policy)
    assert r'"end" -> "a.b" [label="go\nwhen result == \"&lt;b&gt;|#\\\\\""];' in dot(policy)


def test_the_table_says_who_may_write_each_field():
    rows = entity_table(example("ordering")).splitlines()
    assert "| `customer.tier` | `string` | `session.subject` | `admin` |" in rows
    assert "| `purchase.order_id` | `string` |  | `create_order`, `admin` |" in rows


LABELLED = """
    tags: {outward: It sends <b>|something out.}
    labels: {untrusted: Text that outsiders wrote.}
    initial: s
    states: {s: {actions: [read, send, pay]}}
    counters:
      daily: {tags: [outward], key: "session.subject + '`|'", window: 24h, at_most: 9, else: review}
      cents: {actions: [pay], when: params.card, sum: params.cents, at_most: 500}
    actions:
      read: {lookup: true, params: json, labels: {untrusted: params.open}}
      send: {tags: [outward], labels: [untrusted]}
      pay: {tags: [outward], params: json}
"""


def test_tags_labels_and_counters_are_drawn_and_listed():
    policy = policy_from(LABELLED)
    assert "· send #outward +untrusted [daily: at most 9 in 24h, else review]" in dot(policy)
    assert "· read +untrusted?<br>· send #35;outward" in mermaid(policy)
    assert [table.splitlines()[2:] for table in tables(policy)] == [
        [r"| `outward` | It sends \<b>\|something out. | `send`, `pay` |"],
        ["| `untrusted` | Text that outsiders wrote. | `read`, `send` |"],
        [
            r"| `daily` | `9` grants in 24h, else review | `` session.subject + '`\|' `` |  "
            "| `send`, `pay` |",
            "| `cents` | `500` of `params.cents` in all |  | `params.card` | `pay` |",
        ],
    ]
