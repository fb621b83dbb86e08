"""The design's promises, checked after every move against a model that the engine never sees."""

import copy
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.times import SECOND_US
from tests.engine.simulation.driver import BROKEN, FAILED, PADDING, UNKNOWN
from tests.engine.simulation.people import People
from tests.engine.simulation.queues import Queues
from tests.engine.simulation.worlds import Facts
from tests.support.script import rules

DEFAULT_TIMEOUT_S = 300
BLOCKED = ("AGENT_PAUSED", "SESSION_HELD", "SESSION_FINISHED", "BUSY", "STALE_STATE")


@dataclass
class Granted:
    session: "Expected"
    action: str
    params: Any
    amount: int
    expire_us: int
    move: int
    time_us: int
    outcome: str | None = None
    was_unknown: bool = False
    reports: list = field(default_factory=list)


@dataclass
class Expected:
    """One session as it should be."""

    subject: str
    facts: Facts
    closed: bool = False
    grants: dict = field(default_factory=dict)
    every_grant: dict = field(default_factory=dict)
    # These are what a reader of the records knows.
    reviews: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)
    fingerprint: str = ""


class Checker:
    def __init__(self, world):
        self.world = world
        self.sessions = {}
        self.shared = defaultdict(dict)
        self.shared_unknown = defaultdict(dict)
        self.moves = 0
        self.requests = {}
        self.grants = {}
        self.grants_by_subject = defaultdict(list)
        self.sessions_by_subject = defaultdict(list)
        self.records = []
        # Each entity as its diffs add up, by its name and its session or shared key.
        self.from_diffs = defaultdict(dict)
        # How often each interesting case came up.
        self.seen = Counter()
        self.people = People(self)
        self.queues = Queues()

    def check(self, move):
        command, reply = move.command, move.reply
        self.moves += 1
        refusal = self.people.refusal(move)
        if isinstance(command, commands.Propose | commands.SendEvent):
            reused = self.requests.get(command.decision_id, command) != command
            refusal = "REQUEST_ID_REUSED" if reused else None
        assert refusal == (move.error and move.error.cause.name), "a call fails only as it must"
        if refusal:
            self.seen[refusal] += 1
            return
        identity = reply.session.identity
        if not identity.session_id:
            self.people.check(None, move, reply.records)
            self._read(Expected("", None), reply.records)
            return
        if identity.session_id not in self.sessions:
            shared = (self.shared[command.subject], self.shared_unknown[command.subject])
            facts = Facts(self.world.initial, *shared)
            self.sessions[identity.session_id] = Expected(command.subject, facts)
            self.sessions_by_subject[command.subject].append(self.sessions[identity.session_id])
        session = self.sessions[identity.session_id]

        # What has run out of time ends before the command is looked at.
        timed = [record for record in reply.records if record.header.source == "sidecar"]
        caused = reply.records[len(timed) :]
        self._expire(session, move.now_us)
        self._read(session, timed)
        state_before, must_hold = session.facts.state, False
        match command:
            case commands.Propose() | commands.SendEvent() if command.decision_id in self.requests:
                assert reply.duplicate and not caused, "one grant for one request"
                is_open = command.decision_id in session.grants
                assert bool(reply.decision_state.open_grant) == is_open, "one grant for one request"
                self.seen["repeat with its grant" if is_open else "repeat"] += 1
            case commands.Propose():
                self._proposal(session, move, caused)
            case commands.SendEvent():
                self._event(session, move)
            case commands.Report():
                must_hold = self._report(session, move, caused)
            case commands.Close():
                session.closed = True
            case commands.Open() | commands.GetSession() | commands.Expire():
                assert not caused or caused[0].header.kind == "session_opened"
            case _:
                self.people.check(session, move, caused)
        self._read(session, caused)

        assert session.holds or not must_hold, "a bad result holds the session"
        if self.held(session) or session.closed or session.facts.state != state_before:
            assert not session.reviews, "a review ends with its session's state"
        self._compare(session, reply.session, move.now_us)
        self._compare_queues(session, identity.session_id)

    def held(self, session):
        sharing = self.sessions_by_subject[session.subject] if self.world.by_subject else [session]
        return any(other.holds for other in sharing)

    def finished(self, session):
        return session.closed or not self.world.states[session.facts.state]

    def writing(self, actions):
        return any(action not in self.world.lookups for action in actions)

    def verdict(self, session, action, params, confidence, now_us):
        """The world's verdict, or a denial where the subject has paid twice within a minute."""
        verdict = self.world.verdict(session.facts, action, params, confidence)
        counted = [
            grant
            for grant in self.grants_by_subject[session.subject, action]
            if grant.outcome != FAILED and now_us - grant.time_us < 60 * SECOND_US
        ]
        return "deny" if action == "pay" and verdict != "unknown" and len(counted) >= 2 else verdict

    def locked(self, session, action):
        """Whether an unsettled grant of the same subject may write what the action's rules read."""
        grants = self.grants_by_subject[session.subject, action]
        return action == "give" and any(grant.outcome in (None, UNKNOWN) for grant in grants)

    def forget(self, facts, source):
        """The steps of an action or event did not apply, so what they write is not known."""
        for name in self.world.writes.get(source, ()):
            if not (name == "owner" and name in facts.own):
                self._unknown(facts, name)[name] = self.moves
                self.seen[f"unknown {name}"] += 1

    def applied(self, grant):
        session = grant.session
        self.learn(session.facts, grant.action, grant.move)
        if grant.action == "give" and "given" not in session.facts.shared_unknown:
            self.people.versions[session.subject, "given"] += 1

    def learn(self, facts, source, granted=None):
        """The steps applied. A lookup tells nothing of what became unknown after its grant."""
        for name in () if source in self.world.relative else self.world.writes.get(source, ()):
            unknown = self._unknown(facts, name)
            if name in unknown and (source not in self.world.lookups or unknown[name] < granted):
                del unknown[name]
                self.seen["known again"] += 1

    def _unknown(self, facts, name):
        return facts.shared_unknown if name in self.world.shared_fields else facts.unknown

    def _expire(self, session, now_us):
        for decision_id, grant in list(session.grants.items()):
            if grant.expire_us <= now_us:
                del session.grants[decision_id]
                grant.outcome, grant.was_unknown = UNKNOWN, True
                self.seen["grant timed out"] += 1

    def _obstacles(self, session, command, action):
        """Each reason for which the session cannot act, with the visible cause that it needs."""
        running = [grant.action for grant in session.grants.values()]
        waiting = [action for action, _ in session.reviews.values()]
        causes = {
            "AGENT_PAUSED": self.people.paused,
            "SESSION_HELD": self.held(session),
            "SESSION_FINISHED": self.finished(session),
            "BUSY": (self.writing([action]) and self.writing(running + waiting))
            or self.locked(session, action),
            "STALE_STATE": command.expected_fingerprint not in ("", session.fingerprint),
        }
        return {reason for reason, applies in causes.items() if applies}

    def _proposal(self, session, move, records):
        command, decision, world = move.command, move.reply.decision_state.decision, self.world
        action, params = (None, None) if move.meant == BROKEN else move.meant
        obstacles = self._obstacles(session, command, action)
        if decision.reason in BLOCKED:
            assert decision.reason in obstacles, "a blocked session has a visible cause"
        expected = "deny"
        if not obstacles and action in world.states[session.facts.state]:
            expected = self.verdict(session, action, params, command.confidence, move.now_us)
        if expected == "unknown":
            assert decision.reason == "MISSING_FACT", "a fact that is not known opens no guard"
            self.seen["denied for an unknown fact"] += 1
            expected = "deny"
        if decision.reason == "BUSY" and "generous" in rules(decision):
            self.seen["denied for a lock"] += 1
        if expected == "review" and any(record.header.kind == "hold" for record in records):
            expected = "deny"
        assert decision.verdict == expected, "the verdict is the policy's"
        assert decision.message or expected == "allow", "a denial says why"
        self.seen.update([decision.reason or "allow", *(f.rule for f in decision.findings)])

        grants = [record for record in records if record.body.grant]
        if command.validate_only:
            assert not records and not move.reply.decision_state.grant, (
                "validate_only leaves no trace"
            )
            self.seen["validate_only"] += 1
            return
        self.requests[command.decision_id] = command
        assert records[0].body.command == command, "every decision is recorded"
        assert len(grants) == (expected == "allow"), "only an allow has a grant"
        if grants:
            self.grant(session, move, action, params)
        elif expected == "review":
            self.people.ask(session, command, action, params)

    def grant(self, session, move, action, params):
        decision_id, decision = move.command.decision_id, move.reply.decision_state.decision
        assert json.dumps(decision.params) == json.dumps(params), "what was checked runs"
        request = move.reply.decision_state.request
        left_out = [
            name for name in PADDING if name in (request.params_json or request.model_output)
        ]
        assert list(decision.removed) == left_out, "no call is changed in silence"
        self.seen["removed"] += bool(left_out)
        amount = self.world.amount(session.facts, action, params)
        expire_us = move.now_us + self.world.timeouts_s.get(action, DEFAULT_TIMEOUT_S) * SECOND_US
        grant = Granted(session, action, params, amount, expire_us, self.moves, move.now_us)
        session.grants[decision_id] = self.grants[decision_id] = grant
        session.every_grant[decision_id] = grant
        self.grants_by_subject[session.subject, action].append(grant)
        self.world.reserve(session.facts, action, params, amount)
        session.facts.labelled |= action == "list_payees"

    def _event(self, session, move):
        command = self.requests[move.command.decision_id] = move.command
        running = self.writing(grant.action for grant in session.grants.values())
        applies = (
            move.meant != BROKEN
            and not self.finished(session)
            and self.world.hear(
                session.facts, command.event, move.meant, not running and not self.held(session)
            )
        )
        decision = move.reply.decision_state.decision
        assert decision.verdict == ("allow" if applies else "deny"), "the verdict is the policy's"
        if applies:
            self.learn(session.facts, command.event)
        elif decision.reason == "INVALID_DATA":
            self.forget(session.facts, command.event)
        self.seen[f"event {decision.reason or 'applied'}"] += 1

    def _report(self, session, move, records):
        """Whether the session must now be held."""
        command, meant, reply = move.command, move.meant, move.reply
        grant, sound = self.grants[command.decision_id], True
        if grant.outcome in (FAILED, "succeeded"):
            new = command not in grant.reports and not (meant == UNKNOWN and grant.was_unknown)
            assert [r.header.kind for r in records] == ["alert"] * new, "the first settlement wins"
            self.seen["conflict" if new else "duplicate report"] += 1
        else:
            self.seen["late report"] += grant.outcome == UNKNOWN and meant != UNKNOWN
            session.grants.pop(command.decision_id, None)
            grant.outcome = meant if meant in (FAILED, UNKNOWN) else "succeeded"
            grant.was_unknown |= meant == UNKNOWN
            terms = (session.facts, grant.action, grant.params)
            if meant == FAILED:
                before = dict(session.facts.shared)
                self.world.reserve(*terms, -grant.amount)
                self.seen["reservation returned"] += before != session.facts.shared
            elif meant != UNKNOWN:
                sound = meant != BROKEN and self.world.succeed(*terms, grant.amount, meant)
                if sound:
                    self.applied(grant)
                else:
                    self.forget(session.facts, grant.action)
        if grant.outcome != UNKNOWN:
            grant.reports.append(command)
        assert reply.decision_state.settlement.outcome == grant.outcome, "the first settlement wins"
        return not sound and self.writing([grant.action])

    def _read(self, session, records):
        """Follow the records as an auditor would."""
        self.records += records
        for record in records:
            header, body = record.header, record.body
            self.queues.apply(record)
            assert header.fingerprint_before == session.fingerprint, "every change is recorded"
            session.fingerprint = header.fingerprint_after
            for change in body.changes:
                assert change.cause and header.actor, "every change has a cause and an actor"
                self._apply(change, change.shared_key or header.session_id)
            if header.kind == "hold":
                session.holds[body.hold.hold_id] = body.hold
                self.people.note_hold(body.hold)
                self.seen[f"hold {body.hold.cause}"] += 1
            elif header.kind == "release":
                del session.holds[body.hold.hold_id]
            elif header.kind in ("review", "claim") and body.decision:
                del session.reviews[header.decision_id]
                self.seen[header.reason] += 1
            elif body.review:
                session.reviews[header.decision_id] = (header.action, body.review.expire_us)

    def _apply(self, change, owner):
        holder, name = self.from_diffs[change.entity, owner], change.field
        if change.key is not None:
            holder, name = holder.setdefault(name, {}), change.key
        assert holder.pop(name, None) == change.old, "every change is recorded"
        if change.new is not None:
            holder[name] = copy.deepcopy(change.new)

    def _compare(self, session, actual, now_us):
        facts, world = session.facts, self.world
        assert any(actual.status.labels.values()) == facts.labelled, "a grant sets its label"
        assert actual.status.state == facts.state, "state follows outcomes"
        owners = (actual.identity.session_id, session.subject)
        entities = {name: actual.entity(name) for name in world.entities}
        for name, owner, fields in zip(entities, owners, (facts.own, facts.shared), strict=True):
            stored = entities[name].fields
            assert stored == without_zeros(fields), "state follows outcomes"
            assert stored == without_zeros(self.from_diffs[name, owner]), "every change is recorded"
        for name, unknown in zip(entities, (facts.unknown, facts.shared_unknown), strict=True):
            gaps = {mark.field for mark in entities[name].marks.values() if mark.gaps}
            assert gaps == set(unknown), "what is not known is marked so"
        used = entities[world.entities[1]].fields.get(world.credit, 0)
        assert 0 <= used <= world.credit_limit, "credit is never exceeded"
        assert actual.fingerprint == session.fingerprint, "every change is recorded"

        assert bool(actual.holds) == self.held(session), "every hold is visible"
        unknown = {
            decision_id
            for decision_id, grant in session.every_grant.items()
            if grant.outcome == UNKNOWN and self.writing([grant.action])
        }
        held_for = {h.decision_id for h in session.holds.values() if h.cause == "unknown_outcome"}
        assert held_for == unknown, "an unknown outcome holds the session until it is settled"
        deadlines = {decision_id: grant.expire_us for decision_id, grant in session.grants.items()}
        deadlines |= {decision_id: end for decision_id, (_, end) in session.reviews.items()}
        pending = {other.decision_id: other.expire_us for other in actual.status.pending}
        assert pending == deadlines, "nothing waits without a deadline"
        assert all(end > now_us for end in pending.values()), "nothing outlasts its deadline"
        due_us = self.queues.due_us[actual.identity.session_id]
        assert due_us == min(pending.values(), default=None), "a timer finds every deadline"

    def _compare_queues(self, session, session_id):
        waiting = self.queues.waiting
        reviews = {id_: self.people.asked[id_] for id_ in session.reviews}
        assert not any(asked.was_held for asked in reviews.values()), "a hold ends a review"
        unanswered = {id_ for id_, asked in reviews.items() if not asked.answer}
        assert waiting["reviews", session_id] == unanswered, "a person can see every review"
        assert waiting["holds", session_id] == set(session.holds), "a person can see every hold"


def without_zeros(fields):
    return {name: value for name, value in fields.items() if value}
