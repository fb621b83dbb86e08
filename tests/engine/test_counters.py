"""Counters limit what is granted over time, across sessions."""

import random

import pytest

from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from
from tests.support.script import START_US, Script, rules

BY_KEY = "key: params.key, sum: params.n"


def script(counter):
    return Script(
        policy_from(f"""
            initial: s
            states: {{s: {{actions: [pay, ping]}}}}
            tags: {{money: It moves money.}}
            counters: {{limit: {{tags: [money], {counter}}}}}
            actions: {{pay: {{params: json, tags: [money]}}, ping: {{}}}}
        """)
    )


def pay(n=1, key="a"):
    return {"key": key, "n": n}


def cells(session):
    items = session.engine.state.items
    entities = (entity for key, entity in items.items() if key[0] == "shared")
    return sum(len(e.fields.get(field, ())) for e in entities for field in ("tallies", "entries"))


def test_a_denial_says_when_there_will_be_room_and_is_no_strike():
    s = script(f"{BY_KEY}, window: 1h, at_most: 10")
    for _ in range(2):
        s.do("pay", pay(5))
        s.wait(600)
    denied = s.propose("pay", pay(6))
    assert denied.message.startswith(
        "The limit `limit` is 10 in 1h, and 10 is used. "
        "There will be room at 2024-05-15T21:10:00Z, in 3000 seconds."
    )
    assert (rules(denied), s.session.strikes) == (["limit"], ())
    assert "Waiting will not make room" in s.propose("pay", pay(11)).message
    s.do("ping")
    s.another("s2", "u2").do("pay", pay(10, "b"))


def test_a_cool_down_never_ends_early():
    s = script("window: 10s, at_most: 1")
    s.wait(0.5)
    s.do("pay", pay())
    s.wait(9.9)
    assert s.propose("pay", pay()).verdict == "deny"
    s.wait(0.6)
    s.do("pay", pay())


def test_a_calendar_day_ends_at_midnight_in_its_zone():
    s = script("day: America/New_York, at_most: 1")
    s.do("pay", pay())
    s.wait(8 * 3600 - 0.5)
    assert "room at 2024-05-16T04:00:00Z" in s.propose("pay", pay()).message
    s.wait(0.5)
    s.do("pay", pay())


def test_an_open_or_unknown_grant_counts_and_a_failed_one_is_returned():
    s = script("at_most: 1")
    other = s.another("s2", "u2")
    s.propose("pay", pay())
    assert other.propose("pay", pay()).verdict == "deny"
    s.wait(3600)
    assert other.propose("pay", pay()).verdict == "deny"
    s.report(error="Declined.")
    assert cells(s) == 0
    other.do("pay", pay())


@pytest.mark.parametrize(
    "params", [pay(-1), pay("1"), pay(True), pay(1, ""), pay(1, None), pay(1, []), {}]
)
def test_an_amount_or_a_key_that_cannot_be_counted_denies(params):
    assert script(f"{BY_KEY}, at_most: 9").propose("pay", params).reason == "GUARD_ERROR"


@pytest.mark.parametrize("spelling", [7, 7.0, "7"])
def test_a_key_has_one_count_however_it_is_spelt(spelling):
    s = script(f"{BY_KEY}, at_most: 1")
    s.do("pay", pay(1, 7))
    assert s.propose("pay", pay(1, spelling)).reason == "GUARD_FAILED"


@pytest.mark.parametrize(
    ("meanwhile", "verdict"), [("the window rolls", "allow"), ("more", "deny")]
)
def test_an_approval_survives_a_window_that_rolls_but_not_a_total_that_rises(meanwhile, verdict):
    s = script(f"{BY_KEY}, window: 10m, at_most: 10, else: review")
    s.do("pay", pay(8))
    assert s.propose("pay", pay(5)).verdict == "review"
    s.resolve()
    if meanwhile == "more":
        s.another("s2", "u2").do("pay", pay(1))
    else:
        s.wait(600)
    assert s.claim().verdict == verdict


def test_old_keys_are_swept_away_and_a_record_does_not_grow_with_the_window():
    s, sizes = script(f"{BY_KEY}, window: 1h, at_most: 10000"), []
    for _ in range(200):
        s.wait(1)
        s.propose("pay", pay())
        sizes.append(len(encode(s.records[-1])))
        s.report()
    assert max(sizes) < 1.1 * sizes[1]
    for hour in range(4):
        s.wait(3601)
        for number in range(700):
            s.do("pay", pay(1, f"{hour} {number}"))
    assert 2 * 700 <= cells(s) < 2 * 900


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_plain_list_of_grants(seed):
    rng, first = random.Random(seed), script(f"{BY_KEY}, window: 20s, at_most: 10")
    sessions, counted, running = [first, *(first.another(f"s-{n}") for n in range(3))], [], {}
    for _ in range(1500):
        s = rng.choice(sessions)
        s.engine.now_us += rng.choice([0, 0, 1, 3]) * SECOND_US
        if grant := running.pop(s, None):
            fails = rng.random() < 0.3
            s.report(**{"error" if fails else "result_text": ""})
            counted = [other for other in counted if not (fails and other is grant)]
            continue
        now_s = (s.engine.now_us - START_US) // SECOND_US
        grant = [now_s, rng.choice("ab"), rng.randint(0, 6)]
        used = sum(n for time_s, key, n in counted if key == grant[1] and now_s - time_s < 20)
        allowed = s.propose("pay", pay(grant[2], grant[1])).verdict == "allow"
        assert allowed == (used + grant[2] <= 10)
        if allowed:
            counted.append(running.setdefault(s, grant))


@pytest.mark.parametrize(
    ("counter", "problem"),
    [
        ("at_most: 1, window: 1h, day: UTC", "not both"),
        ("at_most: 1, day: Mars/Olympus", "expected a time zone"),
        ("at_most: \"'3'\"", "expected a number"),
        ("window: 1h", "`at_most` is missing"),
    ],
)
def test_a_mistake_in_a_counter_fails_at_load(counter, problem):
    with pytest.raises(PolicyError, match=problem):
        script(counter)


def test_a_counter_that_reads_successes_waits_for_the_calls_that_run():
    s = Script(
        policy_from("""
            initial: s
            states: {s: {actions: [peek]}}
            tags: {paid: Each call after the first costs money.}
            counters: {limit: {tags: [paid], when: session.successes.peek > 0, at_most: 1}}
            actions: {peek: {lookup: true, tags: [paid]}}
        """)
    )
    assert s.propose("peek").verdict == "allow"
    first = s.last_id
    assert s.propose("peek").reason == "BUSY"
    s.report(of=first)
    s.do("peek")
    assert rules(s.propose("peek")) == ["limit"]
