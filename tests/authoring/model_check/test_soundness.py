"""What `prove` says holds, no run of the real engine breaks, on policies made by chance."""

import json
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from statelatch_sidecar.authoring.model_check.properties import prove
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.policy.model import Property
from tests.support.policies import policy_from
from tests.support.script import Script

POLICIES = int(os.environ.get("SOUNDNESS_POLICIES", 40))
PROTO = "message E { bool f = 1; bool g = 2; int64 n = 3; } message P { bool b = 1; }"
STATES, ACTIONS, EVENTS = ["s0", "s1", "s2", "end"], ["a", "b", "c", "d"], ["x", "user_message"]
LABELS = ["u", "p"]
NO_CLAIM = Property("", "", "", "", "", "", None, ())


def made_by(chance, *, awaiting=False, labelled=False):
    """With `awaiting`, the action `a` is a lookup that writes a fact, and guards name it.

    With `labelled`, there are tags, labels, origin rules, counters and facts that must be fresh.
    """

    def sometimes(share, **members):
        return members if chance.random() < share else {}

    def condition(*more):
        count = f"session.successes.{chance.choice(ACTIONS)}"
        known = ["e.f", "!e.f", "e.g", "!e.g", "e.n == 0", f"{count} == 0", f"{count} > 0"]
        known += [chance.choice([f"{count} == 2", f"{count} % 2 == 0"])]
        known += (
            [f"{no}session.labels.{name}" for name in LABELS for no in ("", "!")] * 2 * labelled
        )
        first, second = chance.choices([*known, "session.state == 's1'", *more], k=2)
        return chance.choice([first, first, f"{first} && {second}", f"{first} || {second}"])

    def steps(may_move, *more):
        value = chance.choice(["true", "true", "false", "!e.g", *more])
        effects = [{"set": {f"e.{chance.choice('fg')}": value}}, {"hold": "Look."}]
        effects += [{"goto": chance.choice(STATES)} for _ in range(4 * may_move)]
        chosen = chance.sample(effects, chance.randint(0, 2))
        if may_move and chance.random() < 0.4:
            return [{"goto": chance.choice(STATES)}]
        return [effect | sometimes(0.3, when=condition(*more)) for effect in chosen]

    def supply():
        value = chance.choice(["true", "false", "params.b"])
        field = "f" if labelled else chance.choice("fg")
        step = {"set": {f"e.{field}": value}} | sometimes(0.6, when=condition())
        return [
            step | sometimes(0.15, for_each={"i": chance.choice(["[1]", "[1].filter(n, n > 1)"])})
        ]

    def action(name):
        supplies = awaiting and name == "a"
        lookup = supplies or chance.random() < 0.2
        guard = {"name": "g", "require": condition("params.b")} | sometimes(0.05, mode="shadow")
        guard |= sometimes(0.2, **{"else": chance.choice(["review", "warn", "hold"])})
        if awaiting:
            guard |= {"from": ["a"], "require": condition("params.b", *["!e.f", "!e.g"] * 6)}
            guard |= sometimes(0.3, **{"else": "review"}) | sometimes(0.2, when=condition())
            guard |= sometimes(0.15, for_each={"i": chance.choice(["[e.f]", "[1].filter(n, e.g)"])})
        if labelled and awaiting and "e.f" in guard["require"]:
            guard |= sometimes(0.5, within="1m")
        return (
            {"params": "t.P", "lookup": lookup, "let": {"was": "e.f"}}
            | {"on_success": supply() if supplies else steps(not lookup, "params.b", "was")}
            | sometimes(0.3, on_failure=steps(not lookup))
            | sometimes(0.7, guards=[guard])
            | sometimes(0.15, result="t.P")
            | sometimes(0.1 * (not lookup), reserve={"e.n": "1"})
            | sometimes(0.1, mode="shadow", enforce_percent=chance.choice([0, 1, 99]))
            | (labelling() if labelled else {})
        )

    def some_labels():
        return chance.sample(LABELS, chance.randint(1, 2))

    def labelling():
        labels = {name: chance.choice(["true", condition("params.b")]) for name in some_labels()}
        brought = chance.choice([labels, list(labels)])
        return sometimes(0.6, labels=brought) | sometimes(0.5, tags=["out"])

    def wide_rule(**members):
        effect = {"else": chance.choice(["review", "review", "review", "deny", "warn"])}
        shadow = sometimes(0.05, mode="shadow")
        return {"tags": ["out"]} | members | effect | shadow | sometimes(0.3, when=condition())

    def labelled_sections():
        clean = " || ".join(f"!session.labels.{name}" for name in some_labels())
        origin = wide_rule(name="said", origin={"name": "params.b ? 'Hi' : 'Eve'"})
        counter = wide_rule(at_most=chance.randint(0, 2)) | sometimes(0.5, window="1m")
        return {
            "tags": {"out": "Outward."},
            "labels": dict.fromkeys(LABELS, "Shown."),
            "guards": [wide_rule(name="clean", require=clean), *[origin] * (chance.random() < 0.3)],
        } | sometimes(0.3, counters={"few": counter})

    subjects = [{"action": name} for name in ACTIONS] + [{"state": name} for name in STATES]
    claims = [
        {k: name} for k in ("only_after", "never_after") for name in ACTIONS + EVENTS + STATES
    ]
    claims += [{"at_most": 1}, {"at_most": 1}, {"at_most": 2}] * 3
    subjects += [{"tag": "out"}] * 2 * labelled
    writers = sometimes(0.1, writers={"g": [*ACTIONS, *EVENTS, "host"]})
    states = {state: {"actions": chance.sample(ACTIONS, 2)} for state in STATES[:3]}
    only_in = sometimes(0.5, states=[chance.choice(STATES)])
    sections = {
        "entities": {"e": {"type": "t.E"} | writers},
        "initial": "s0",
        "states": states | {"end": {"final": True}},
        "actions": {name: action(name) for name in ACTIONS},
        "events": {
            "x": {"steps": steps(chance.random() < 0.4)} | only_in,
            "user_message": {"steps": steps(chance.random() < 0.2)},
        },
        "exits": chance.sample(STATES, chance.choice([0, 0, 1])),
        "properties": [
            {"name": f"p{n}"} | chance.choice(subjects) | chance.choice(claims) for n in range(30)
        ],
    }
    if labelled:
        sections |= labelled_sections()
        sections["properties"] += [
            {"name": f"r{n}", "reviewed_after": tuple(some_labels())} | subject
            for n, subject in enumerate(s for s in subjects if "state" not in s)
        ]
    # Reading the properties as YAML would take longer than proving them.
    properties = tuple(replace(NO_CLAIM, **claim) for claim in sections.pop("properties"))
    text = "\n".join(f"{key}: {json.dumps(value)}" for key, value in sections.items())
    return replace(policy_from(text, PROTO), properties=properties)


def wander(policy, chance):
    """The records of a session in which a model, a host and people do whatever they can."""
    script, granted = Script(policy), []

    def propose():
        action = chance.choice([*script.reply.session.allowed_actions * 3, *ACTIONS, "?"])
        if script.propose(action, {"b": chance.random() < 0.7}).verdict != "deny":
            granted.append(script.last_id)

    def report():
        results = [{"result_text": '{"b": true}'}] * 6 + [{"result_text": "?"}]
        others = [{"oversize_bytes": 1 << 21}, {"error": "No."}, {"unknown": "Lost."}]
        script.run(
            commands.Report(chance.choice(granted[-2:] or [""]), **chance.choice(results + others))
        )

    def approve():
        for review in script.reply.session.reviews:
            script.run(commands.Resolve(review.decision_id, True))
            script.run(commands.Claim(review.decision_id))

    def release():
        for hold in script.reply.session.holds:
            how = {"state": chance.choice(["", script.reply.session.status.state, *policy.exits])}
            if hold.cause == "unknown_outcome":
                how |= {"succeeded": chance.random() < 0.7, "skip_steps": chance.random() < 0.5}
            script.run(commands.Release(hold.hold_id, **how))

    def event():
        name = chance.choice(EVENTS)
        script.event(name, {"text": "Hi."} if name == "user_message" else None)

    def write():
        versions = script.reply.session.entity("e").meta.field_versions
        fields = json.dumps({"g": chance.random() < 0.5})
        script.run(
            commands.SetFields(
                "s1", script.engine.next_id(), "e", fields, expected_versions=versions
            )
        )

    def unlabel():
        labels = (chance.choice(LABELS),)
        script.run(commands.RemoveLabels("s1", script.engine.next_id(), labels))

    moves = [propose, report] * 6 + [release] * 3 + [event, event, approve, write]
    moves += [approve, unlabel] if policy.labels else []
    for _ in range(50):
        with suppress(CallError):
            chance.choice([*moves, lambda: script.wait(200)])()
    return script.records


def history(records):
    """What a property speaks of, in order."""
    labels = set()
    for record in records:
        header = record.header
        if record.body.grant:
            yield "granted", header.action
            if header.kind != "claim":
                yield "unreviewed", (header.action, labels)
        labels = {name for name, action in record.body.status.labels.items() if action}
        if header.outcome == "succeeded" or (header.kind, header.verdict) == ("event", "allow"):
            yield "happened", header.action
        if header.state_before != header.state_after:
            yield "entered", header.state_after


def breaks(policy, claim, past):
    actions = [n for n, a in policy.actions.items() if n == claim.action or claim.tag in a.tags]
    if claim.reviewed_after:
        grants = (item for kind, item in past if kind == "unreviewed")
        return any(name in actions and labels >= {*claim.reviewed_after} for name, labels in grants)
    entry = [("entered", claim.state)]
    if claim.at_most is not None:
        return sum(map(past.count, [("happened", n) for n in actions] or entry)) > claim.at_most
    subjects = [("granted", name) for name in actions] or entry
    name = claim.only_after or claim.never_after
    earlier = ("entered" if name in STATES else "happened", name)
    places = (index for index, item in enumerate(past) if item in subjects)
    return any((earlier in past[:index]) == bool(claim.never_after) for index in places)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("awaiting", [False, True])
def test_no_run_breaks_what_is_proven(awaiting, labelled):
    seen = Counter()
    for seed in range(POLICIES):
        chance = random.Random(seed)
        policy = made_by(chance, awaiting=awaiting, labelled=labelled)
        runs = [list(history(wander(policy, chance))) for _ in range(20)]
        for claim in policy.properties:
            holds = prove(policy, claim).path is None
            refuted = any(breaks(policy, claim, run) for run in runs)
            assert not (holds and refuted), f"seed {seed}: {claim}\n{policy.text.yaml}"
            seen["proven" if holds else "refuted" if refuted else "open"] += 1
            seen["proven reviewed" if holds else "refuted reviewed"] += bool(
                claim.reviewed_after and (holds or refuted)
            )
    # The runs are searching enough to confirm most of the paths that `prove` finds.
    assert seen["proven"] > 3 * POLICIES and seen["refuted"] > 2 * seen["open"], seen
    assert not labelled or min(seen["proven reviewed"], seen["refuted reviewed"]) > POLICIES / 4, (
        seen
    )
