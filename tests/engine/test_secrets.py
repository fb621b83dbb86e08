"""No message, finding, hold or alert quotes a `debug_redact` value, and its copies are marked."""

import json

import pytest

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.prompting.outputs import masked_output
from tests.engine.policies import inline
from tests.support.policies import policy_from
from tests.support.script import Script

# Letters alone, because those are what is kept of an error's text.
SECRET = "swordfish"
PROTO = """
    message Book {
      string word = 1 [debug_redact = true, (buf.validate.field).string.max_len = 12];
      map<string, int64> tries = 2 [debug_redact = true];
      map<string, int64> open = 3;
      string short = 4 [debug_redact = true, (buf.validate.field).cel = {
        id: "short", expression: "this.size() < 3 ? '' : this + ' is too long'"
      }];
    }
    message Named { string word = 1; map<string, string> more = 2; }
    message Login {
      string word = 1 [debug_redact = true, (buf.validate.field).cel = {
        id: "plain", expression: "this.contains('!') ? this + ' has a sign' : ''"
      }];
    }
"""
LOGIN = {"word": SECRET}


def script(action):
    events = """
        events:
          told: {data: t.Login, steps: [{set: {book.word: data.word}, alert: "Told {data.word}"}]}
    """
    action = {"params": "t.Login", "result": "t.Login", **action}
    s = Script(inline(f"act: {json.dumps(action)}", events, PROTO))
    assert s.event("told", LOGIN).verdict == "allow"
    return s


def assert_hidden(s):
    assert SECRET in json_text([View(reveal=True).body(record.body) for record in s.records])
    for record in s.records:
        assert SECRET not in json_text([record.header, View().body(record.body)]).lower()


@pytest.mark.parametrize(
    "call",
    [
        {"params": {"word": SECRET + "!"}},
        {"params": {"word": [SECRET]}},
        {"params": {"wrod": SECRET}},
        {"params": {f"word={SECRET}": 1}},
        {"params": f'{{"word": "{SECRET}'},
        {"params": f'{{"word": {SECRET}}}'},
        {"model_output": f"The word is {SECRET}."},
        {"model_output": json.dumps({"action": f"act({SECRET})"})},
        {"model_output": json.dumps({"action": "other", "params": LOGIN})},
    ],
)
def test_a_bad_proposal(call):
    s = script({})
    assert s.propose("act", **call).verdict == "deny"
    assert_hidden(s)


@pytest.mark.parametrize(
    "require",
    [
        "int(params.word) > 0",
        "double(params.word) > 0.0",
        "bool(params.word)",
        "timestamp(params.word) > now",
        "duration(params.word) > duration('1s')",
        "book.open[params.word] > 0",
        "{'a': 1}[params.word] > 0",
        "{params.word: 1, book.word: 2}.size() > 0",
        "'a'.matches(params.word + '(')",
        "now.getHours(params.word) > 0",
        "'%d'.format([params.word]) == ''",
        "parse_time(params.word, params.word) > now",
    ],
)
def test_a_guards_error(require):
    s = script({"guards": [{"name": "g", "require": require}]})
    assert s.propose("act", LOGIN).reason == "GUARD_ERROR"
    assert_hidden(s)


@pytest.mark.parametrize("otherwise", ["deny", "review", "hold", "warn"])
@pytest.mark.parametrize(
    "quoted",
    ["params.word", "params", "book", "loud", "[params].map(p, p.word)", "dyn(book).word"],
)
def test_a_guards_message_and_a_reviews_facts(otherwise, quoted):
    require = "params.word in book.open || book.word == ''"
    guard = {"name": "g", "require": require, "else": otherwise, "message": f"No {{{quoted}}}."}
    s = script({"let": {"loud": "params.word.upperAscii()"}, "guards": [guard]})
    assert s.propose("act", LOGIN).findings
    assert_hidden(s)


def test_the_choices():
    s = script({"choices": {"word": "[book.word]"}})
    assert s.propose("act", {"word": "guess"}).reason == "MISSING_FACT"
    assert_hidden(s)


@pytest.mark.parametrize(
    "report",
    [
        {"result_text": json.dumps(LOGIN)},
        {"result_text": json.dumps({"word": SECRET + "!"})},
        {"result_text": json.dumps({"word": "other", "echo": SECRET})},
        {"result_text": f"bad word {SECRET}"},
        {"error": f"bad word {SECRET}"},
        {"unknown": f"timeout on {SECRET}"},
    ],
)
def test_a_report_and_its_steps(report):
    s = script(
        {
            "let": {"word": "params.word"},
            "reserve": {"book.tries[params.word]": "1"},
            "on_success": [{"hold": "{result.word} {word}", "alert": "{result_text}"}],
            "on_failure": [{"hold": "{error}"}],
        }
    )
    s.propose("act", LOGIN)
    s.report(**report)
    assert s.holds
    s.report(error=f"again {SECRET}")
    assert_hidden(s)


@pytest.mark.parametrize(
    "write", [{"book.short": "params.word"}, {"book.word": "params.word + params.word"}]
)
def test_a_write_that_breaks_a_rule(write):
    s = script({"on_success": [{"set": write}]})
    s.propose("act", LOGIN)
    assert s.report(LOGIN).findings
    assert_hidden(s)


def reported(action, **report):
    """The session after a call that is sent no secret, and what its model sees of the report."""
    s = script({"params": "json", **action})
    s.propose("act", {})
    s.report(**report)
    return s, masked_output(s.engine.policy, s.decision_state(), *report.values(), late=False)


@pytest.mark.parametrize(
    ("action", "text"),
    [
        ({"result": "t.Named"}, '{"word": "kept", "user": [{"Word": "swordfish"}]}'),
        ({"result": "t.Named"}, '{"word": "kept", "more": {"word": "swordfish"}}'),
        ({"result": "json"}, '[{"a": "kept", "TRIES": {"swordfish": 1}}]'),
        ({"result": "json"}, r'{"a": "kept", "w\u006frd": "swordfish"}'),
        ({"result": "json"}, json.dumps({"a": "kept", "body": json.dumps(LOGIN)})),
        ({"result": "json", "result_format": "yaml"}, "a: kept\nb:\n  word: swordfish"),
        ({"result": "text"}, r'{"a": "kept", "w\u006frd": "swordfish"}'),
        ({"result": "text", "result_format": "yaml"}, "a: kept\nword: swordfish"),
        ({"result": "text"}, """Found {'word': "it's swordfish", 'a': 'kept'}."""),
        ({"result": "text"}, "word=Secret('swordfish)') a='kept'"),
        ({"result": "text"}, "Go to https://shop.example/?word=swordfish%3D to see what is kept."),
        ({"result": "text"}, "https://shop.example/?word=swordfish&kept=1"),
        ({"result": "text"}, "_word=1,swordfish\r\nkept=1"),
        ({"result": "text"}, "kept=1 word=a(1)swordfish"),
        ({"result": "text"}, "kept=1 word=['a', 'swordfish']"),
        ({"result": "text"}, "[Login(word=swordfish, a='kept')]"),
        ({"result": "text"}, "a='kept' word=<Fish.ONE: 'swordfish'>"),
        ({"result": "text"}, "{'word': Decimal('swordfish'), 'a': 'kept'}"),
        ({"result": "text"}, '{"a": "kept"}\n{"word": ["a", "swordfish'),
    ],
)
def test_an_undeclared_field_with_a_secrets_name(action, text):
    steps = [{"alert": "{result} {result_text}"}]
    s, seen = reported({**action, "on_success": steps}, result_text=text)
    assert "kept" in seen and SECRET not in seen
    s.report(error=text)
    assert len(s.alerts) == 3
    assert_hidden(s)


def test_an_error_with_a_secrets_name():
    action = {"result": "text", "on_failure": [{"hold": "{error}"}]}
    s, seen = reported(action, error=f"Refused: {json.dumps(LOGIN)}")
    assert seen == 'Refused: {"word": "[redacted]"}'
    assert_hidden(s)


@pytest.mark.parametrize(
    "text", ['{"word": "declared", "words": 1}', "Your word: any", "[]", "a_word=1, word==1"]
)
def test_other_output_stays_as_it_is(text):
    s, seen = reported({"result": "t.Named"}, result_text=text)
    [outcome] = (record.body for record in s.records if record.header.kind == "outcome")
    assert seen is None and not outcome.withhold


def test_a_name_inside_a_longer_word_hides_no_error():
    action = {"result": "json", "result_format": "yaml"}
    assert reported(action, error="Error: bad password: [")[1] is None
    assert reported(action, error="Error: bad word: [")[1] == "[redacted]"


def test_a_param_that_a_step_copies_into_a_secret():
    step = {"set": {"book.word": "params.word"}, "alert": "Kept {params.word}."}
    s = script({"params": "t.Named", "result": "text", "on_success": [step]})
    s.do("act", LOGIN)
    assert s.alerts[1:] == ["Kept [redacted]."]


def test_the_result_of_a_tool_that_was_sent_a_secret():
    s = script({"result": "text", "on_success": [{"alert": "It said {result}."}]})
    s.do("act", LOGIN, f"bad word {SECRET}")
    assert s.alerts[1:] == ["It said [redacted]."]


def test_a_users_own_words():
    guard = {"name": "g", "require": "said == ''", "else": "review"}
    s = script({"let": {"said": "session.user_messages[0]"}, "guards": [guard]})
    s.event("user_message", {"text": f"It is {SECRET}"})
    assert s.propose("act", LOGIN).verdict == "review"
    assert_hidden(s)


def test_a_type_with_too_many_paths_to_secrets_is_masked_whole():
    links = " ".join(f"M{number} m{number} = {number + 2};" for number in range(14))
    pin = "string pin = 1 [debug_redact = true]; string name = 20;"
    proto = "\n".join(f"message M{number} {{ {pin} {links} }}" for number in range(14))
    yaml = "initial: s\nstates: {s: {actions: [look]}}\nactions: {look: {result: t.M0}}"
    policy = policy_from(yaml, proto)
    s = Script(policy)
    s.do("look", result={"name": "a", "m13": {"m12": {"pin": "4321"}}})
    shown = masked_output(policy, s.decision_state(), None, late=False)
    assert "withheld" in shown and "4321" not in shown
