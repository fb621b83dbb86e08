import json
import os

import pytest

from tests.cli.running import statelatch
from tests.support import sidecars
from tests.support.policies import ORDERING, write_policy

PRODUCTS = {"products": [{"product_id": "100200", "name": "Lamp", "price_cents": 500}]}
ORDER = (
    "create_order",
    {"product_id": "100200", "quantity": 2},
    {"order_id": "o", "total_cents": 1000},
)


def conversation(name, *calls):
    messages = [{"role": "user", "content": "A lamp, please."}]
    for action, params, result in calls:
        function = {"name": action, "arguments": json.dumps(params)}
        messages += [
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "c", "content": json.dumps(result)},
        ]
    return json.dumps({"id": name, "messages": messages})


@pytest.fixture
def replay(tmp_path):
    def run(lines, *options, policy=ORDERING, runner=statelatch, **more):
        (tmp_path / "log.jsonl").write_text("\n".join(lines), encoding="utf-8")
        return runner("replay", policy, tmp_path / "log.jsonl", *options, **more)

    return run


def judged(run, *members):
    return [tuple(json.loads(line)[name] for name in members) for line in run.stdout.splitlines()]


def test_a_denied_calls_result_still_applies(replay):
    calls = [
        ("search_docs", {"query": "lamp"}, PRODUCTS),
        ORDER,
        ("abort_order", {"order_id": "o"}, ""),
    ]
    run = replay([conversation("c", *calls)], "--json")
    assert judged(run, "call_index", "action", "verdict", "reason", "rules") == [
        (0, "search_docs", "allow", None, []),
        (1, "create_order", "deny", "ACTION_NOT_ALLOWED", ["whitelist"]),
        (2, "abort_order", "allow", None, []),
    ]


def test_a_hold_is_noted_and_the_replay_carries_on(replay):
    calls = [("nonsense", {}, "")] * 3 + [("search_docs", {"query": "lamp"}, PRODUCTS)]
    outcomes = judged(replay([conversation("c", *calls)], "--json"), "verdict", "holds")
    assert [(verdict, len(holds)) for verdict, holds in outcomes] == [
        ("deny", 0),
        ("deny", 0),
        ("deny", 1),
        ("allow", 0),
    ]


def test_a_bad_line_is_named_and_the_rest_is_judged(replay):
    run = replay([conversation("a", ORDER), '{"messages": [', conversation("b", ORDER)])
    assert run.returncode == 1
    assert "log.jsonl: line 2" in run.stderr
    assert "2 calls in 2 conversations: 0 allowed, 2 denied" in run.stdout
    assert run.stdout.splitlines()[-1].split() == ["whitelist", "deny", "2", "2"]


def test_a_models_text_cannot_act_on_the_terminal(replay):
    lines = [conversation("会话", ("\x1b[2J", {}, ""))]
    run = replay(lines, runner=sidecars.statelatch, env={"PYTHONIOENCODING": "ascii"})
    assert run.returncode == 0
    assert "\x1b" not in run.stdout and r"\x1b[2J" in run.stdout


def test_rules_see_the_time_the_attributes_and_the_users_turns(replay, tmp_path):
    policy = write_policy(
        tmp_path,
        """
        initial: s
        states: {s: {actions: [a]}}
        actions:
          a:
            guards:
              - {name: year, require: now.getFullYear() == 2024}
              - {name: region, require: session.attributes.region == "eu"}
              - {name: asked, require: "session.user_messages == ['A lamp, please.']"}
        """,
    )
    lines = [conversation("c", ("a", {}, ""))]
    options = ["--json", "--attribute", "region=eu", "--now"]
    assert judged(replay(lines, *options, "2024-05-15T15:00Z", policy=policy), "rules") == [([],)]
    assert judged(replay(lines, *options, "2025-05-15T15:00Z", policy=policy), "rules") == [
        (["year"],)
    ]
    assert "with its offset" in replay(lines, *options, "2024-05-15T15:00", policy=policy).stderr


def test_the_summary_counts_the_results_that_did_not_apply(replay):
    lines = [conversation("c", *[("search_docs", {"query": "lamp"}, "not JSON")] * 2)]
    assert "2 results did not apply" in replay(lines).stdout
    assert "did not apply: 2 before, 2 after" in replay(lines, "--against", ORDERING).stdout


@pytest.mark.parametrize("options", [(), ("--against", ORDERING)])
def test_a_replay_that_judges_nothing_does_not_pass(replay, options):
    run = replay(['[{"role": "user", "content": "Hi"}, {"type": "web_search_call"}]'], *options)
    assert run.returncode == 1 and "Nothing was judged" in run.stdout
    assert "Not judged: 1 call to tools that the model's vendor runs." in run.stdout


def test_a_call_is_judged_by_its_qualified_name_where_the_policy_tells_namesakes_apart(
    replay, tmp_path
):
    policy = write_policy(
        tmp_path, "initial: s\nstates: {s: {actions: [a]}}\nactions: {a: {}, crm.a: {}}"
    )
    call = {"type": "mcp_call", "name": "a", "arguments": "{}", "output": "ok"}
    items = [{**call, "server_label": label} for label in ("crm", "shop")]
    run = replay([json.dumps(items)], "--json", policy=policy)
    assert judged(run, "action", "verdict") == [("crm.a", "deny"), ("shop.a", "deny")]


def test_a_pipe_is_refused_with_what_to_do(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    run = statelatch("replay", ORDERING, tmp_path / "pipe")
    assert run.returncode == 2 and "a pipe cannot be read twice, so save it first" in run.stderr
