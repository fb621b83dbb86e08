"""Files: their layouts, their damage, and the real recordings."""

import io
import json
import tracemalloc
from collections import defaultdict

import pytest

from statelatch_sidecar.formats.transcripts import (
    BadEntry,
    Conversation,
    RecordedCall,
    UserMessage,
    read_conversations,
)
from tests.formats.transcripts.logs import calls

MESSAGES = [
    {"role": "user", "content": "退款"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]},
    {"role": "tool", "content": "ok"},
]
STEPS = (UserMessage("退款"), RecordedCall("look", "{}", 0, "ok", False))
ENTRIES = [{"id": name, "messages": MESSAGES} for name in "abc"]
A, B, C = (Conversation(name, STEPS) for name in "abc")


def dump(value, **options):
    return json.dumps(value, ensure_ascii=False, **options).encode()


def lines(values):
    return b"".join(dump(value) + b"\n" for value in values)


def read(data):
    return list(read_conversations(io.BytesIO(data), "log"))


def places(items):
    return [item.place if isinstance(item, BadEntry) else item for item in items]


def unnamed(*numbers):
    return [Conversation(f"log:{number}", STEPS) for number in numbers]


LAYOUTS = {
    "a conversation a line": (lines(ENTRIES), [A, B, C]),
    "a message list a line": (lines([MESSAGES, MESSAGES]), unnamed(1, 2)),
    "a message a line": (lines(MESSAGES), unnamed(1)),
    "a conversation with a role": (dump({**ENTRIES[0], "role": "user"}), [A]),
    "one conversation": (dump(ENTRIES[0]), [A]),
    "one pretty conversation": (dump(ENTRIES[0], indent=2), [A]),
    "a message list": (dump(MESSAGES), unnamed(1)),
    "a pretty message list": (dump(MESSAGES, indent=0), unnamed(1)),
    "a list": (dump(ENTRIES), [A, B, C]),
    "a pretty list": (dump(ENTRIES, indent="\t"), [A, B, C]),
    "a list of message lists": (dump([MESSAGES, MESSAGES], indent=1), unnamed(1, 2)),
    "a list with an entry a line": (b"[\n%s\n]" % b",\n".join(map(dump, ENTRIES)), [A, B, C]),
    "a list with leading commas": (b"[%s\n]" % b"\n,".join(map(dump, ENTRIES)), [A, B, C]),
    "pretty objects in a row": (b"\n".join(dump(entry, indent=2) for entry in ENTRIES), [A, B, C]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_also_as_windows_saves_it(layout):
    data, expected = LAYOUTS[layout]
    assert read(data) == expected
    assert read(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n\r\n") == expected


def test_blank_lines_count_towards_a_line_number():
    assert read(b"\n \n" + lines([MESSAGES]) + b"\n" + lines([MESSAGES])) == unnamed(3, 5)


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize(
    "bad", [b"title", b"[", b"{", b'{"id": "\xff"}', b"7", b"{}", b"[" * 9999, b"9" * 9999]
)
def test_a_bad_line_is_named_and_loses_nothing_else(bad, position):
    data = lines(ENTRIES[:position]) + bad + b"\n" + lines(ENTRIES[position:])
    expected = [A, B, C]
    expected.insert(position, f"line {position + 1}")
    assert places(read(data)) == expected


def test_a_first_line_cut_at_any_byte_loses_nothing_else():
    first = dump(ENTRIES[0])
    for size in range(1, len(first)):
        assert places(read(first[:size] + b"\n" + lines(ENTRIES[1:]))) == ["line 1", B, C]


@pytest.mark.parametrize("first", [b'{"id": "a",', b'{"id":', b'{"id": "a'])
def test_one_good_line_after_a_cut_one_is_read(first):
    assert places(read(first + b"\n" + lines(ENTRIES[1:2]))) == ["line 1", B]


@pytest.mark.parametrize("bad", [b"{oops", b'{"role": "narrator"}', b'{"note": 1}'])
def test_a_bad_line_among_messages_does_not_split_their_conversation(bad):
    data = lines(MESSAGES[:2]) + bad + b"\n" + lines(MESSAGES[2:])
    assert places(read(data)) == [*unnamed(1), "line 3"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_list_cut_at_any_byte_gives_its_whole_entries_and_then_says_so(indent):
    data = dump(ENTRIES, indent=indent)
    for size in range(1, len(data)):
        *whole, bad = read(data[:size])
        assert whole == [A, B, C][: len(whole)]
        assert bad.place == f"entry {len(whole) + 1}"
        assert "cut off" in bad.problem
    assert whole == [A, B, C]


def test_a_cut_message_list_gives_the_conversation_so_far():
    assert places(read(dump(MESSAGES * 2)[: len(dump(MESSAGES)) + 9])) == [*unnamed(1), "entry 4"]


def test_text_after_a_list_is_named():
    assert places(read(dump(ENTRIES) + b" oops")) == [A, B, C, "entry 4"]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "no conversation"),
        (b"[]", "no conversation"),
        (b"{}", "no messages"),
        (b'{"messages": []}', "no messages"),
        (b'{"input": "2 + 2", "output": "4"}', "no messages"),
        (b'{"messages": [{"from": "gpt"}]}', "message 1 is in no known form"),
        (b'{"messages": [{"role": "User"}]}', "message 1 has a `role` other than"),
        (b'{"level": "info"}\n' * 50, "no messages"),
        (b'{"resourceSpans": []}', "no conversation"),
        (b'[{"name": "a", "role": "user"}, {"type": "file"}]', "no conversation"),
        (b"id,role\n1,user\n", "not valid JSON"),
        (b'{"id": "\\x"}', "not valid JSON"),
        (b'{"id": "caf\xe9"}', "not UTF-8"),
        (b"[" * 99_999, "nests too deeply"),
        (lines(ENTRIES).decode().encode("utf-16"), "UTF-16"),
        (lines(ENTRIES).decode().encode("utf-16-be"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_file_with_nothing_to_replay_says_why(data, problem):
    [bad] = read(data)
    assert problem in bad.problem
    assert "Gemini, Bedrock Converse, LangChain" in bad.problem and "OTLP JSON" in bad.problem


def test_memory_holds_one_conversation_and_not_the_file():
    messages = [*MESSAGES, {"role": "user", "content": "word " * 20_000}]
    stream = io.BytesIO(lines({"id": n, "messages": messages} for n in range(300)))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_conversations(stream, "log")) == 300
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(stream.getvalue()) / 4


def test_single_messages_are_sorted_into_the_conversations_that_they_name():
    rows = [{"conversation_id": name, **message} for message in MESSAGES for name in "abc"]
    assert read(lines(rows)) == [A, B, C]


def test_lines_may_be_of_any_length():
    padded = [{**entry, "padding": " " * 200_000} for entry in ENTRIES]
    assert places(read(b"oops\n" + lines(padded))) == ["line 1", A, B, C]


def recorded(path):
    with path.open("rb") as stream:
        return list(read_conversations(stream, path.name))


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_real_calls_come_in_the_order_of_their_labels_with_their_results(conversations, domain):
    labels_path = conversations / domain / "labels.jsonl"
    labelled = defaultdict(dict)
    for label in map(json.loads, labels_path.read_bytes().splitlines()):
        labelled[label["conversation"]][label["call_index"]] = label["action"]
    found = {}
    for path in set(labels_path.parent.glob("*.jsonl")) - {labels_path}:
        for conversation, line in zip(recorded(path), path.read_bytes().splitlines(), strict=True):
            results = [m["content"] for m in json.loads(line)["messages"] if m["role"] == "tool"]
            assert [call.result for call in calls(conversation)] == results
            if actions := [call.action for call in calls(conversation)]:
                found[conversation.id] = dict(enumerate(actions))
    assert found == labelled


def test_the_published_layout_gives_the_same_steps_as_its_conversion(conversations):
    converted = {c.id: c.steps for c in recorded(conversations / "airline" / "edition1.jsonl")}
    assert recorded(conversations / "airline" / "published-format.json") == [
        Conversation(f"task-{task}-trial-0", converted[f"airline-gpt4o-{task}-0"])
        for task in (0, 7, 25)
    ]
