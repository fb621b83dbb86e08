"""Logs that repeat a conversation in each row: every call counts once, and none is lost."""

import json
import random

import pytest

from statelatch_sidecar.formats.transcripts import BadEntry, Conversation
from tests.formats.transcripts.logs import answer, asks, call, calls, read

HI = {"role": "user", "content": "Hi"}
DONE = {"role": "assistant", "content": "Done."}


def unique(name):
    return f"call_{name.encode().hex():0>20}"


def chat(names, id_of=lambda name: None):
    """The user's greeting, then a call and its result for each letter."""
    pairs = ([asks(call(name, id_of(name))), answer(name.upper(), id_of(name))] for name in names)
    return [HI, *(message for pair in pairs for message in pair), DONE]


def requests(messages, **fields):
    ends = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    return [{"input": messages[:end], "output": messages[end], **fields} for end in ends]


def snapshots(messages, **fields):
    return [{"messages": messages[:end], **fields} for end in range(1, len(messages) + 1)]


def found(rows):
    return read("\n".join(map(json.dumps, rows)))


def counted(rows):
    """The results of the calls that count in each conversation, with `?` for a missing one."""
    return sorted("".join(c.result or "?" for c in calls(f) if not c.repeated) for f in found(rows))


@pytest.mark.parametrize("log", [requests, snapshots])
@pytest.mark.parametrize("id_of", [lambda name: None, lambda name: "1", unique])
@pytest.mark.parametrize("is_named", [False, True])
def test_conversations_that_start_alike_stay_apart_in_any_order(log, id_of, is_named):
    rows = []
    for number, names in enumerate(["ab", "ab", "abc", "ad", "a"]):
        messages = chat(names, lambda name, number=number: id_of(f"{name}{number}"))
        rows += log(messages, **({"thread_id": number} if is_named else {}))
    for seed in range(5):
        assert counted(rows) == ["A", "AB", "AB", "ABC", "AD"]
        random.Random(seed).shuffle(rows)


@pytest.mark.parametrize("key", ["id", "conversation_id", "session_id"])
def test_a_conversation_that_is_the_start_of_another_is_told_by_its_id(key):
    messages = chat("ab")
    assert counted([{key: 1, "messages": messages[:3]}, {key: 2, "messages": messages}]) == [
        "A",
        "AB",
    ]


@pytest.mark.parametrize(("log", "key"), [(snapshots, "id"), (requests, "session_id")])
def test_unique_call_ids_join_rows_that_each_have_an_id_of_their_own(log, key):
    rows = [row | {key: n} for n, row in enumerate(log(chat("ab", unique)))]
    assert "".join(counted(rows)) == "AB"


@pytest.mark.parametrize(("id_of", "fields"), [(unique, {}), (str, {"conversation_id": "x"})])
def test_a_row_that_is_logged_twice_counts_once(id_of, fields):
    assert counted(requests(chat("ab", id_of), **fields) * 2) == ["AB"]


def test_a_reply_that_is_generated_again_starts_a_branch_with_the_history_before_it():
    rows = requests(chat("ab", unique)) + requests(chat("ac", unique))[1:]
    assert counted(rows) == ["AB", "C"]
    assert [(c.result, c.repeated) for c in calls(found(rows)[1])] == [("A", True), ("C", False)]


def test_a_trimmed_history_is_joined_and_keeps_its_first_results():
    rows = requests(chat("abcd", unique))
    for row in rows[2:]:
        old_call, old_result, *recent = row["input"][-4:]
        row["input"] = [old_call, old_result | {"content": "[cleared]"}, *recent]
    [only] = found(reversed(rows))
    assert [(c.turn, c.result) for c in calls(only)] == list(enumerate("ABCD"))


def test_rows_that_go_on_from_each_other_are_not_lost():
    rows = [requests(chat(names, unique))[1] for names in ("ab", "ba")]
    [only] = found(rows)
    assert {c.action for c in calls(only)} == {"a", "b"}


def test_params_may_be_spelled_anew_in_the_history():
    first = {"input": [HI], "output": asks(call("a", "1", '{"x": 1, "y": 2}'))}
    second = {"input": [HI, asks(call("a", "1", {"y": 2, "x": 1})), answer("A")], "output": DONE}
    assert counted([first, second]) == ["A"]


def test_a_step_has_the_time_of_the_first_row_that_holds_it():
    rows = [row | {"ts": 2e9 + 60 * n} for n, row in enumerate(requests(chat("abc")))]
    [only] = found(reversed(rows))
    assert [c.time_us / 1e6 - 2e9 for c in calls(only)] == [0, 60, 120]


def test_what_is_not_judged_is_counted_once_too():
    messages = chat("ab")
    messages[1] |= {"content": [{"type": "of_next_year"}, {"type": "server_tool_use"}]}
    conversation, bad = found(requests(messages))
    assert isinstance(conversation, Conversation) and conversation.built_in_calls == 1
    assert isinstance(bad, BadEntry) and bad.place == "line 1"
