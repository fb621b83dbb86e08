"""Params: a grant has just what was sent, and Protobuf's own JSON parser takes it too."""

import json

from google.protobuf import json_format

from tests.fuzz.oracles import JSON_WORDS, SECRET, is_same, read_json
from tests.fuzz.proposals import POLICY, decided

_EVERY = {
    **{"i32": -7, "i64": 9007199254740993, "u32": 2.0, "u64": 2**64 - 1, "f32": 0.1, "f64": 1e300},
    **{"yes_no": False, "text": "naïve 订单", "blob": "AAE=", "colour": "RED", "boxed": 0},
    **{"time": "2024-05-15T15:00:00.5+02:00", "span": "-1.5s", "item": {"id": "a", "price": 0}},
    **{"inner": {"i32": None}, "list": [1, 2], "by_name": {"a": {"id": "", "price": 1}}},
    **{"by_number": {"-1": "x"}, "by_truth": {"true": "2024-05-15T15:00:00Z"}, "email": "a"},
    "by_size": {"0": 0},
}
WORDS = [*JSON_WORDS, *(f'"{name}":' for name in (*_EVERY, "phone", "code", "pins"))]


def seeds():
    logins = [{"code": "123456"}, {"code": SECRET}, {"code": "123456", "pins": {SECRET: SECRET}}]
    for params in (_EVERY, *({name: value} for name, value in _EVERY.items()), *logins):
        yield json.dumps(params, ensure_ascii=False).encode()


def check(data):
    # A request's text is UTF-8, or Protobuf has refused it.
    text = data.decode(errors="replace")
    for action in POLICY.actions:
        if granted := decided(action=action, params=text):
            assert granted[0] == action and is_same(granted[1], read_json(text)), granted
            if action == "every":
                json_format.ParseDict(granted[1], POLICY.types.find("t.Every").message_class())
