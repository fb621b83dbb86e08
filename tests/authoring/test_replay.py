"""Replaying a conversation: its form does not matter, and its times do."""

import pytest

from statelatch_sidecar.authoring.replay import Replay, Start
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall
from tests.formats.transcripts.test_forms import SAMPLES, TEN
from tests.formats.transcripts.test_messages import read
from tests.support.policies import write_policy

HOUR_US = 3600 * 10**6
POLICY = """
    initial: s
    states: {s: {actions: [get_order, refund, call]}}
    counters:
      pause: {actions: [refund], window: 1h, at_most: 1}
    actions:
      get_order:
        params: json
        guards:
          - name: named
            require: session.user_messages[0].startsWith("Refund " + params.order_id)
      refund: {params: json}
      call:
        guards:
          - {name: by_day, require: now.getHours() >= 8 && now.getHours() < 18}
    """


@pytest.fixture(scope="module")
def broken_rules(tmp_path_factory):
    policy = read_policy(write_policy(tmp_path_factory.mktemp("policy"), POLICY), [])

    def judge(conversation, start):
        calls = Replay(policy, conversation, start, {})
        return [" ".join(finding.rule for finding in call.decision.findings) for call in calls]

    return judge


def calls_at(action, *hours):
    times = (None if hour is None else TEN + int(hour * HOUR_US) for hour in hours)
    steps = (RecordedCall(action, "{}", n, "ok", time_us=time) for n, time in enumerate(times))
    return Conversation("c", tuple(steps))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_one_conversation_gets_the_same_verdicts_in_every_form(broken_rules, path):
    [conversation] = read(path.read_text())
    assert broken_rules(conversation, Start(TEN)) == ["", "named", "", "pause"]


@pytest.mark.parametrize("start", [Start(1), Start(TEN * 2, is_forced=True)])
def test_recorded_times_roll_a_counters_window(broken_rules, start):
    assert broken_rules(calls_at("refund", 0, 0.5, 2, None), start) == ["", "pause", "", "pause"]


def test_rules_see_the_recorded_time_which_never_goes_back(broken_rules):
    assert broken_rules(calls_at("call", None, 0, 9, 1), Start(1)) == ["", "", "by_day", "by_day"]


def test_a_forced_start_moves_the_whole_conversation(broken_rules):
    start = Start(TEN - 5 * HOUR_US, is_forced=True)
    assert broken_rules(calls_at("call", 0, 9), start) == ["by_day", ""]


def test_a_repeated_call_counts_towards_limits_and_gets_no_second_verdict(broken_rules):
    steps = RecordedCall("refund", "{}", 0, "ok", repeated=True), RecordedCall("refund", "{}", 1)
    assert broken_rules(Conversation("c", steps), Start(TEN)) == ["pause"]
