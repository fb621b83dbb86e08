"""Model output: a grant is for a call that the output holds, with just that call's params."""

import json
from contextlib import suppress

from ijson import JSONError

from statelatch_sidecar.formats.model_output import (
    FreeText,
    MalformedOutput,
    free_text,
    parse_model_output,
)
from tests.formats.test_model_output import FORMS, WRAPPINGS
from tests.fuzz.oracles import JSON_WORDS, SECRET, is_same, read_json
from tests.fuzz.proposals import decided

_PARAMS_KEYS = ("params", "parameters", "arguments", "args", "input")
_KEYS = (*_PARAMS_KEYS, "action", "name", "function", "tool_calls", "role", "status", "confidence")
WORDS = [*JSON_WORDS, "```", "~~~", '"login"', '"every"', *(f'"{key}":' for key in _KEYS)]


def seeds():
    for number, form in enumerate(FORMS.values()):
        yield (WRAPPINGS[number % len(WRAPPINGS)] % json.dumps(form)).encode()
    yield json.dumps({"action": "login", "params": {"code": SECRET}, "confidence": 0.9}).encode()
    yield json.dumps({"role": "assistant", "content": "Let me look."}).encode()
    yield b"Let me look."


def check(data):
    text, prose = data.decode(errors="replace"), ""
    try:
        parse_model_output(text)
    except (FreeText, MalformedOutput) as error:
        assert SECRET not in str(error)
        prose = getattr(error, "prose", "")
    assert free_text(text) in (prose, "")
    if granted := decided(model_output=text):
        action, params = granted
        whole = read_json(text[text.index("{") : text.rindex("}") + 1])
        assert any(is_same(params, sent) for sent in _params_of(action, whole)), granted


def _params_of(action, value):
    """Those of each object that names the action, at any depth."""
    if isinstance(value, dict) and action in (value.get("action"), value.get("name")):
        given = [value[key] for key in _PARAMS_KEYS if value.get(key) is not None] or [{}]
        # With two, a reader could take either.
        if len(given) == 1:
            with suppress(JSONError):
                yield read_json(given[0]) if isinstance(given[0], str) else given[0]
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _params_of(action, member)
