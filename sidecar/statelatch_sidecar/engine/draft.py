"""One session as a command changes it, and the records that say so.

Nothing here touches the `State` that the draft was made from. A command that fails leaves no
trace, and one that succeeds leaves only records.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Decision, Finding, Reason, Ticket, Verdict
from statelatch_sidecar.domain.entity import Change, Entity, Head, digest_after, fingerprint
from statelatch_sidecar.domain.record import Body, Header, Kind, Record, Source, ticket_after
from statelatch_sidecar.domain.session import Hold, HoldCause, Pending, Session
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.policy.model import Policy

WAIT_FOR_PERSON = "Make no more calls, and tell the user that a person will take over."
NOW_HELD = f"The session is now held. {WAIT_FOR_PERSON}"


class Draft:
    def __init__(self, policy: Policy, state: State, session: Session, now_us: int) -> None:
        self.policy = policy
        self.now_us = now_us
        self.records: list[Record] = []

        self.identity = session.identity
        self.status = session.status
        self.user_messages = session.user_messages
        self.entities = dict(session.entities)
        self.standing = state.standing(self.identity.subject)
        self.agent = state.agent()
        # A session may be older than the policy, and those without a subject have none in common.
        self._by_subject = policy.limits.by_subject and bool(self.identity.subject)
        self._state = state
        self._tickets: dict[str, Ticket] = {}
        self._load_shared()

        # What the next record must carry, and what must follow it.
        self._unrecorded: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._heads: dict[str, Head] = {}
        self._notices: list[tuple[Kind, dict[str, Any]]] = []
        self._covered, self._fingerprint = (b"", ""), ""
        self._recorded = (self.status.state, self.fingerprint)
        self._actor, self._source = "", Source.SIDECAR

    def _load_shared(self) -> None:
        for name, key in self.identity.shared_keys.items():
            self.entities[name] = self._state.shared(name, key)

    # Reading

    @property
    def fingerprint(self) -> str:
        covered = (self.status.digest, self.status.state)
        if covered != self._covered and self.identity.session_id:
            self._covered, self._fingerprint = covered, fingerprint(self.identity.salt, *covered)
        return self._fingerprint

    @property
    def holds(self) -> tuple[Hold, ...]:
        """Its own, then those of the subject's other sessions."""
        if not self.standing.holds:
            return self.status.holds
        others = (hold for hold in self.standing.holds if hold not in self.status.holds)
        return (*self.status.holds, *others)

    @property
    def reviews(self) -> tuple[Pending, ...]:
        return tuple(pending for pending in self.status.pending if pending.review)

    @property
    def strikes(self) -> tuple[str, ...]:
        return self.standing.strikes if self._by_subject else self.status.strikes

    @property
    def finished(self) -> bool:
        return self.status.closed or self.policy.state(self.status.state).final

    @property
    def allowed_actions(self) -> tuple[str, ...]:
        stopped = self.status.closed or self.holds or self.agent.paused
        return () if stopped else self.policy.state(self.status.state).actions

    def entity(self, name: str) -> Entity:
        return self.entities.get(name) or Entity(Head(name))

    def ticket(self, decision_id: str) -> Ticket | None:
        return self._tickets.get(decision_id) or self._state.ticket(decision_id)

    def decision(self, verdict: Verdict, reason: Reason | None, **details: Any) -> Decision:
        """A decision that describes the session as it now stands."""
        return Decision(
            verdict=verdict,
            reason=reason,
            state=self.status.state,
            fingerprint=self.fingerprint,
            held=bool(self.holds),
            allowed_actions=self.allowed_actions,
            **details,
        )

    # Changing

    def update(self, **members: Any) -> None:
        self.status = replace(self.status, **members)

    def set(self, **parts: Any) -> None:
        """Replace `identity`, `standing` or `agent`."""
        for name, value in parts.items():
            setattr(self, name, value)
        self._unrecorded.update(parts)
        if "identity" in parts:
            self._load_shared()

    def hear(self, text: str, keep: int) -> None:
        self.user_messages = (*self.user_messages, text)[-keep:]
        self._unrecorded["user_message"] = text

    def write(self, heads: Mapping[str, Head], changes: list[Change]) -> None:
        for name, head in heads.items():
            own = (change for change in changes if change.entity == name)
            self.entities[name] = self.entity(name).after(head, own)
        self._heads.update(heads)
        self._changes += changes
        if changes:
            self.update(digest=digest_after(self.identity.salt, self.status.digest, changes))

    def move(self, state: str) -> None:
        if state != self.status.state:
            self.update(state=state)
            self.set_strikes(())

    def set_strikes(self, strikes: tuple[str, ...]) -> None:
        if strikes == self.strikes:
            return
        if self._by_subject:
            self.set(standing=replace(self.standing, strikes=strikes))
        else:
            self.update(strikes=strikes)

    def open(self, pending: Pending) -> None:
        self.update(pending=(*self.status.pending, pending))

    def close(self, decision_id: str) -> None:
        self.update(pending=tuple(p for p in self.status.pending if p.decision_id != decision_id))

    def hold(self, cause: HoldCause, message: str, decision_id: str) -> None:
        session_id = self.identity.session_id
        hold = Hold(f"{decision_id}-{cause}", cause, message, session_id, decision_id, self.now_us)
        self.update(holds=(*self.status.holds, hold))
        if self._by_subject:
            holds, count = (*self.standing.holds, hold), self.standing.hold_count + 1
            self.set(standing=replace(self.standing, holds=holds, hold_count=count))
        self.notice(Kind.HOLD, message, hold=hold)

    def lift(self, hold: Hold, why: str) -> None:
        self.update(holds=tuple(other for other in self.status.holds if other != hold))
        if hold in self.standing.holds:
            others = tuple(other for other in self.standing.holds if other != hold)
            self.set(standing=replace(self.standing, holds=others))
        self.notice(Kind.RELEASE, why, hold=hold)

    def alert(self, message: str) -> None:
        self.notice(Kind.ALERT, message)

    def notice(self, kind: Kind, message: str, **body: Any) -> None:
        """A record that follows the command's own."""
        self._notices.append((kind, {"message": message, **body}))

    # Recording

    def begin(self, command: Command, actor: str, source: Source) -> None:
        """The records from here on come of this command, and the first of them holds it."""
        self._actor, self._source = actor, source
        versions = {name: self.entities[name].head.version for name in self.identity.shared_keys}
        self._unrecorded.update(command=command, shared_versions=versions)

    def record(self, kind: Kind, decision_id: str = "", action: str = "", **body: Any) -> None:
        self._notices.insert(0, (kind, body))
        self.follow_up(decision_id, action)

    def record_alone(self, kind: Kind, message: str) -> None:
        """Record a change from which nothing follows, not even the end of a review."""
        self._append(kind, "", "", {"message": message})

    def follow_up(self, decision_id: str, action: str) -> None:
        """Write the notices, the first with all that has changed, and end the reviews it ends."""
        moved = self._recorded[0] != self.status.state
        notices, self._notices = self._notices, []
        for kind, body in notices:
            self._append(kind, decision_id, action, body)
        if moved or self.status.closed or self.holds:
            why = "was held" if self.holds else "changed state" if moved else "was closed"
            self.cancel_reviews(why)

    def cancel_reviews(self, why: str) -> None:
        message = f"The review ended because the session {why}."
        while self.reviews:
            self.end_review(self.reviews[0].decision_id, Reason.REVIEW_CANCELLED, message)

    def end_review(self, decision_id: str, reason: Reason, message: str) -> None:
        ticket = self.ticket(decision_id)
        assert ticket
        self.close(decision_id)
        action = ticket.decision.action
        findings = (*ticket.decision.findings, Finding("review", message))
        message += f" `{action}` was not run. {NOW_HELD if self.holds else ''}"
        made = {"params": ticket.decision.params, "secrets": ticket.decision.secrets}
        ended = self.decision(
            Verdict.DENY, reason, action=action, message=message.strip(), findings=findings, **made
        )
        self.record(Kind.REVIEW, decision_id, action, decision=ended)

    def _append(self, kind: Kind, decision_id: str, action: str, members: dict[str, Any]) -> None:
        if self.status.active_us != self.now_us:
            self.update(active_us=self.now_us)
        body = Body(
            status=self.status if self.identity.session_id else None,
            changes=tuple(self._changes),
            heads=tuple(self._heads.values()),
            **self._unrecorded,
            **members,
        )
        state_before, fingerprint_before = (
            ("", "") if kind is Kind.SESSION_OPENED else self._recorded
        )
        self._recorded = (self.status.state, self.fingerprint)
        self._unrecorded, self._changes, self._heads = {}, [], {}
        header = Header(
            kind=kind,
            time_us=self.now_us,
            actor=self._actor,
            source=self._source,
            policy_version=self.policy.version,
            session_id=self.identity.session_id,
            decision_id=decision_id,
            action=action,
            verdict=body.decision.verdict if body.decision else None,
            reason=body.decision.reason if body.decision else None,
            outcome=body.settlement.outcome if body.settlement else None,
            state_before=state_before,
            state_after=self._recorded[0],
            fingerprint_before=fingerprint_before,
            fingerprint_after=self._recorded[1],
        )
        record = Record(header, body)
        self.records.append(record)
        if decision_id and (ticket := ticket_after(self.ticket(decision_id), record)):
            self._tickets[decision_id] = ticket
