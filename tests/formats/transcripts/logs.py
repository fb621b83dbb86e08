"""Writing the messages of a log in few words, reading it, and damaging it."""

import io
import json

from statelatch_sidecar.formats.transcripts import BadEntry, RecordedCall, read_conversations


def read(text):
    return list(read_conversations(io.BytesIO(text.encode()), "log"))


def steps(conversation):
    [only] = read(json.dumps(conversation))
    return list(only.steps)


def problems(conversation):
    return [item.problem for item in read(json.dumps(conversation)) if isinstance(item, BadEntry)]


def calls(conversation):
    return [step for step in conversation.steps if isinstance(step, RecordedCall)]


def call(name, call_id=None, arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def answer(content, call_id=None, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def damaging(chance, share, values):
    """Return a function that replaces that share of a JSON value's parts with some of `values`."""

    def damaged(value):
        if chance.random() < share:
            return chance.choice(values)
        if isinstance(value, list):
            return [damaged(element) for element in value]
        if isinstance(value, dict):
            return {key: damaged(member) for key, member in value.items()}
        return value

    return damaged
