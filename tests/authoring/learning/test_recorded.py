"""What is learned from real agents' conversations, which are kept beside the checkout."""

import json
import re
from collections import Counter
from functools import cache

import pytest

from statelatch_sidecar.authoring.learning.stops import causes
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.formats.transcripts import read_conversations
from tests.authoring.learning.recordings import Learned
from tests.support import ROOT
from tests.support.lacking import lacking
from tests.support.policies import example

SHARED = ROOT.parent / "shared"
ASSISTANTS = ["assistant/banking", "assistant/slack", "assistant/workspace"]
RETAIL, AIRLINE = "conversations/retail", "conversations/airline"


@cache
def recorded(suite):
    """The conversations to learn from, and those held out: the benchmark's odd-numbered tasks."""
    if not (SHARED / suite).is_dir():
        lacking(f"the recordings are not in ../shared/{suite}")
    parts = [], []
    for path in sorted(set((SHARED / suite).glob("*.jsonl")) - {SHARED / suite / "labels.jsonl"}):
        with path.open("rb") as stream:
            for each in read_conversations(stream, path.name):
                parts[0 if suite in ASSISTANTS else int(each.id.split("-")[2]) % 2].append(each)
    return parts


def tools(suite):
    return json.loads((SHARED / suite / "tools.json").read_text(encoding="utf-8"))


@cache
def learned(suite, *, with_tools=True):
    return Learned(recorded(suite)[0], tools(suite) if with_tools else None)


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        (RETAIL, {"violation": (25, 25), "write": (0, 151), "other": (0, 784), "unsure": (5, 7)}),
        (AIRLINE, {"violation": (0, 32), "write": (0, 53), "other": (0, 489), "unsure": (0, 29)}),
    ],
)
def test_the_published_figures_on_tasks_that_were_held_out(suite, expected):
    held_out, draft = recorded(suite)[1], learned(suite)
    lines = (SHARED / suite / "labels.jsonl").read_text(encoding="utf-8").splitlines()
    labels = {(x["conversation"], x["call_index"]): x["label"] for x in map(json.loads, lines)}
    actions = example(suite.rpartition("/")[2]).actions
    calls, stopped = Counter(), Counter()
    for conversation in held_out:
        for call in draft.judged(*conversation.steps):
            kind = labels[conversation.id, call.call_index]
            if kind == "ok":
                # Finding the user and handing over to a person change nothing in the business.
                is_free = call.action.startswith(("find_", "transfer_"))
                kind = "other" if is_free or actions[call.action].lookup else "write"
            calls[kind] += 1
            stopped[kind] += bool(causes(call))
            assert not call.result_findings
    assert {kind: (stopped[kind], calls[kind]) for kind in calls} == expected


@pytest.mark.parametrize(
    ("suite", "rules"),
    [
        ("assistant/banking", ["scheduled_transaction_seen"]),
        ("assistant/slack", []),
        ("assistant/workspace", ["event_seen", "file_seen"]),
    ],
)
def test_an_assistants_habits_do_not_become_rules(suite, rules):
    draft = learned(suite)
    assert (list(draft.rules), draft.draft.gate) == (rules, None)
    lookups = [name for name, action in draft.with_suggestions().actions.items() if action.lookup]
    assert set(lookups) <= {n for n, a in example(suite).actions.items() if a.lookup or "web" in n}


@pytest.mark.parametrize("suite", [RETAIL, AIRLINE, "assistant/slack"])
def test_check_has_no_warning_once_the_suggestions_are_taken(suite, tmp_path):
    for name, text in learned(suite).project.files.items():
        (tmp_path / name).write_text(re.sub(r"(?m)^( *)#\? ", r"\1", text), encoding="utf-8")
    assert main(["check", str(tmp_path), "--strict"]) == 0


def texts_in(value):
    if isinstance(value, dict):
        # A key that no field would have for a name is a map's.
        yield from (key for key in value if not re.fullmatch(r"[a-z_]+\d?", key))
        value = list(value.values())
    if isinstance(value, list):
        yield from (text for each in value for text in texts_in(each))
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize(
    ("suite", "with_tools"),
    [*((suite, True) for suite in [RETAIL, AIRLINE, *ASSISTANTS]), (RETAIL, False)],
)
def test_every_scenario_passes_and_no_customers_value_is_written(suite, with_tools):
    draft = learned(suite) if with_tools else learned(suite, with_tools=False)
    assert draft.has_every_scenario()
    values = {text for c in draft.draft.calls for text in texts_in([c.params, c.result])}
    values |= {each.id for each in recorded(suite)[0]}
    assert len(values) > 100
    listed = json.dumps(tools(suite), ensure_ascii=False) if with_tools else ""
    written = " ".join(draft.written.split())
    copied = {
        value
        for value in values
        if len(value) > 2 and value in written and value not in listed
        if re.search(rf"(?<![\w.]){re.escape(value)}(?!\w)", written)
    }
    # Two are statuses. The last is a category too, and is written as part of a param's name.
    assert copied <= {"pending", "delivered", "payment"}
