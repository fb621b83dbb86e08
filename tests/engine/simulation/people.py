"""The checker's model of approvals, releases, resumes and direct writes."""

import copy
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.times import SECOND_US
from tests.engine.simulation.driver import FAILED, UNKNOWN


@dataclass
class Asked:
    session: Any
    action: str
    params: Any
    confidence: float
    # What the reviewer was shown.
    rests_on: Any
    answer: commands.Resolve | None = None
    was_held: bool = False


class People:
    def __init__(self, checker):
        self.checker, self.world, self.seen = checker, checker.world, checker.seen
        self.asked = {}
        self.holds = {}
        self.done = []
        self.versions = Counter()
        self.trips_us, self.paused = [], False

    def ask(self, session, command, action, params):
        rests_on = copy.deepcopy(self.world.rests_on(session.facts, action, params))
        self.asked[command.decision_id] = Asked(
            session, action, params, command.confidence, rests_on
        )

    def note_hold(self, hold):
        self.holds[hold.hold_id] = hold
        for session in self.checker.sessions.values():
            for decision_id in session.reviews:
                self.asked[decision_id].was_held |= self.checker.held(session)
        if hold.cause == "breaker" and self.world.agent_limit and not self.paused:
            trips, window_s = self.world.agent_limit
            start_us = hold.time_us - window_s * SECOND_US
            self.trips_us = [*(trip for trip in self.trips_us if trip > start_us), hold.time_us]
            self.paused = len(self.trips_us) >= trips

    def refusal(self, move):
        """The cause with which the call must fail, if any."""
        command = move.command
        if command in self.done:
            return None
        match command:
            case commands.Resolve():
                asked = self.asked[command.decision_id]
                if asked.answer or not self._is_open(command.decision_id, move.now_us):
                    return "ALREADY_RESOLVED"
            case commands.Claim() if self._must_wait(command.decision_id, move.now_us):
                return "OVERLOADED"
            case commands.Withdraw() if command.decision_id in self.checker.grants:
                return "NOT_UNDER_REVIEW"
            case commands.Release():
                return self._refused_release(command, move.meant)
            case commands.SetFields():
                return self._refused_write(command)
        return None

    def check(self, session, move, records):
        command, reply = move.command, move.reply
        if isinstance(command, commands.Claim):
            return self._claim(session, move, records)
        if isinstance(command, commands.Withdraw):
            assert bool(records) == (command.decision_id in session.reviews), "a review ends once"
            return None
        repeat = command in self.done
        assert reply.duplicate == repeat != bool(records), "every write is safe to repeat"
        if repeat:
            self.seen["repeat by a person"] += 1
            return None
        self.done.append(command)
        match command:
            case commands.Resolve():
                self.asked[command.decision_id].answer = command
            case commands.Release():
                self._release(session, command, move.meant)
            case commands.SetFields():
                fields, name, value, cell = self._target(command)
                self.versions[cell] += (fields.get(name) or None) != (value or None)
                fields[name] = value
                self.checker.shared_unknown[cell[0]].pop(name, None)
                self.seen["write" if session else "write by key"] += 1
            case commands.Resume() if self.paused:
                self.trips_us, self.paused = [], False
                self.seen["resumed"] += 1
        return None

    def _is_open(self, decision_id, now_us):
        asked = self.asked[decision_id]
        session = asked.session
        overdue = (grant.action for grant in session.grants.values() if grant.expire_us <= now_us)
        held = asked.was_held or self.checker.writing(overdue)
        return not held and session.reviews.get(decision_id, ("", 0))[1] > now_us

    def _must_wait(self, decision_id, now_us):
        asked = self.asked[decision_id]
        claimable = asked.answer and self._is_open(decision_id, now_us) and not self.paused
        return claimable and self.checker.locked(asked.session, asked.action)

    def _claim(self, session, move, records):
        decision_id, decision = move.command.decision_id, move.reply.decision_state.decision
        asked = self.asked[decision_id]
        if not (decision_id in session.reviews and asked.answer and asked.answer.approve):
            assert not records, "only an approval gives a grant, and only one"
            self.seen["second claim" if decision_id in self.checker.grants else "idle claim"] += 1
            return
        terms, reason = (session.facts, asked.action, asked.params), None
        if self.paused:
            reason = "AGENT_PAUSED"
        elif self.world.rests_on(*terms) != asked.rests_on:
            reason = "APPROVAL_STALE"
        else:
            verdict = self.checker.verdict(session, *terms[1:], asked.confidence, move.now_us)
            reason = {"deny": "GUARD_FAILED", "unknown": "MISSING_FACT"}.get(verdict)
        assert decision.reason == reason, "an approval covers what the person saw"
        assert sum(bool(r.body.grant) for r in records) == (not reason), "only an allow has a grant"
        self.seen[f"claim {reason or 'granted'}"] += 1
        if not reason:
            self.checker.grant(session, move, asked.action, asked.params)

    def _refused_release(self, command, result):
        hold = self.holds[command.hold_id]
        session = self.checker.sessions[hold.session_id]
        if hold.hold_id not in session.holds:
            return "ALREADY_RESOLVED"
        moves = command.state not in ("", session.facts.state)
        unsaid = hold.cause == "unknown_outcome" and command.succeeded is None
        if unsaid or (moves and command.state not in self.world.exits):
            return "INVALID_REQUEST"
        settled = self.checker.grants[hold.decision_id] if command.succeeded is not None else None
        others = session.every_grant.values()
        unsettled = (g.action for g in others if g is not settled and g.outcome in (None, UNKNOWN))
        finished = session.closed or not self.world.states[session.facts.state]
        if moves and (finished or self.checker.writing(unsettled)):
            return "CHANGE_REFUSED"
        if command.succeeded and command.skip_steps and settled.action in self.world.moving:
            return "CHANGE_REFUSED"
        unapplied = (command.succeeded and command.skip_steps) or hold.cause == "bad_result"
        if unapplied and not (command.state or finished):
            grant = self.checker.grants[hold.decision_id]
            is_open = grant.action in self.world.states[session.facts.state]
            if is_open and grant.action in self.world.closing and grant.outcome != FAILED:
                return "CHANGE_REFUSED"
        if command.succeeded and not command.skip_steps:
            terms = (copy.deepcopy(session.facts), settled.action, settled.params, settled.amount)
            if not (self.world.succeed(*terms, result) or settled.action in self.world.holding):
                return "CHANGE_REFUSED"
        return None

    def _release(self, session, command, result):
        if command.succeeded is not None:
            grant = self.checker.grants[command.decision_id]
            grant.outcome = "succeeded" if command.succeeded else FAILED
            terms = (session.facts, grant.action, grant.params)
            if not command.succeeded:
                self.world.reserve(*terms, -grant.amount)
            elif command.skip_steps:
                self.checker.forget(session.facts, grant.action)
            else:
                self.world.succeed(*terms, grant.amount, result)
                self.checker.applied(grant)
            self.seen[f"released as {grant.outcome}"] += 1
        session.facts.state = command.state or session.facts.state
        self.seen["released to an exit" if command.state else "released"] += 1

    def _target(self, command):
        """The fields that a write is to, its field and value, and the key of their version."""
        [(name, value)] = json.loads(command.fields_json).items()
        session = self.checker.sessions.get(command.session_id)
        if command.entity == self.world.entities[0]:
            return session.facts.own, name, value, (command.session_id, name)
        key = command.shared_key or session.subject
        return self.checker.shared[key], name, value, (key, name)

    def _refused_write(self, command):
        _, name, _, cell = self._target(command)
        if not command.by_admin:
            finished = self.checker.finished(self.checker.sessions[command.session_id])
            if finished or name not in self.world.hosts_fields:
                return "CHANGE_REFUSED"
        current = command.expected_versions.get(name, 0) == self.versions[cell]
        return None if current else "FIELD_CONFLICT"
