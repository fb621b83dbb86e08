"""Transcripts: nothing raises, no complaint quotes the file, and every step can be replayed."""

import io
import json

from statelatch_sidecar.formats.transcripts import BadEntry, RecordedCall, read_conversations
from tests.formats.transcripts.test_forms import SAMPLES
from tests.formats.transcripts.test_messages import ANTHROPIC, CHAT, RESPONSES
from tests.formats.transcripts.test_reader import ENTRIES, MESSAGES
from tests.fuzz.oracles import JSON_WORDS, SECRET

_KEYS = "role content type id name tool_calls tool_call_id call_id arguments input output is_error"
WORDS = [*JSON_WORDS, "\n", *(f'"{key}":' for key in _KEYS.split())]


def seeds():
    secretive = [{"role": SECRET, "content": SECRET}, {"type": SECRET}]
    for entries in ([CHAT], [RESPONSES], [ANTHROPIC], ENTRIES, MESSAGES, secretive):
        yield json.dumps(entries, indent=1).encode()
        yield "\n".join(map(json.dumps, entries)).encode()
    yield from (path.read_bytes() for path in SAMPLES if path.stat().st_size < 6000)


def check(data):
    found = list(read_conversations(io.BytesIO(data), "log"))
    assert found
    for item in found:
        if isinstance(item, BadEntry):
            assert item.problem and SECRET not in item.problem, item
            continue
        texts = [item.id]
        for step in item.steps:
            is_call = isinstance(step, RecordedCall)
            texts += [step.action, step.params_json, step.result or ""] if is_call else [step.text]
        # Each goes into a record, and CEL would cut it at a NUL.
        assert all(b"\0" not in text.encode() for text in texts), item
