"""The one object that a command works on."""

from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Decision, DecisionState, Finding, Reason, Verdict
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import Change, EntityMeta, digest_after, fingerprint
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.record import (
    Body,
    Header,
    Kind,
    Record,
    Source,
    decision_state_after,
)
from statelatch_sidecar.domain.session import Hold, HoldCause, Identity, Session
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import Json, Secrets
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.search_values import search_values
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.policy.advice import NOW_HELD
from statelatch_sidecar.policy.model import Policy


class Workspace(Scope):
    """One session as a command changes it, and the records that say so.

    Each change replaces `session`, and the next record carries it. The `State` is only read, so a
    command that fails leaves no trace.
    """

    def __init__(self, policy: Policy, state: State, session: Session, now_us: int) -> None:
        identity, status, entities = session.identity, session.status, session.entities
        for name, key in identity.shared_keys.items():
            entities = {**entities, name: state.shared(name, key)}
        digest = identity.session_id and fingerprint(identity.salt, status.digest, status.state)
        view = SessionView(
            policy,
            now_us,
            identity,
            status,
            digest,
            session.user_messages,
            Entities(entities),
            state.subject_state(identity.subject),
            state.agent(),
        )
        super().__init__(view)
        self.records: list[Record] = []
        # The result that the next record settles a grant with, and its secret parts.
        self.result: tuple[Json, Secrets] | None = None
        self._state = state
        self._decision_states: dict[str, DecisionState] = {}
        self._actor, self._source = "", Source.SIDECAR
        # The session as the last record left it.
        self._recorded = view
        # What the next record must carry: members of its body, and writes to entities.
        self._unrecorded: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._metas: dict[str, EntityMeta] = {}
        self._marks: dict[tuple[str, str, str | None], Mark] = {}
        # The records that must follow the next, such as alerts.
        self._notices: list[tuple[Kind, dict[str, Any]]] = []

    def decision_state(self, decision_id: str) -> DecisionState | None:
        return self._decision_states.get(decision_id) or self._state.decision_state(decision_id)

    def decision(self, verdict: Verdict, reason: Reason | None, **details: Any) -> Decision:
        """A decision that describes the session as it now stands."""
        session = self.session
        return Decision(
            verdict,
            session.status.state,
            session.fingerprint,
            reason,
            held=bool(session.status.holds or session.subject_state.holds),
            stopped=session.status.closed or session.agent.paused,
            **details,
        )

    # Changing

    def update(self, **members: Any) -> None:
        """Replace members of the session's status."""
        session = self.session
        status, digest = replace(session.status, **members), session.fingerprint
        if digest and ("digest" in members or "state" in members):
            digest = fingerprint(session.identity.salt, status.digest, status.state)
        self.session = replace(session, status=status, fingerprint=digest)

    def set(self, **parts: Any) -> None:
        """Replace `identity`, `subject_state` or `agent`."""
        self.session = replace(self.session, **parts)
        self._unrecorded.update(parts)

    def attach_shared(self, identity: Identity) -> None:
        """Replace the identity with one that has more shared keys, and add their entities."""
        if identity != self.session.identity:
            entities, keys = self.session.entities, identity.shared_keys
            shared = {name: self._state.shared(name, key) for name, key in keys.items()}
            self.session = replace(
                self.session, entities=Entities({**entities.stored, **shared}, entities)
            )
            self.set(identity=identity)

    def attach(self, name: str, key: str) -> None:
        """Add a shared entity whose key this command has computed."""
        entities = self.session.entities
        if name not in entities.stored:
            stored = {**entities.stored, name: self._state.shared(name, key)}
            self.session = replace(self.session, entities=Entities(stored, entities))

    def add_user_message(self, text: str) -> None:
        messages = (*self.session.user_messages, text)[-limits.USER_MESSAGES :]
        self.session = replace(self.session, user_messages=messages)
        self._unrecorded["user_message"] = text
        if self.session.reviews:
            pending = (
                replace(p, later_messages=p.later_messages + 1) if p.review else p
                for p in self.session.status.pending
            )
            self.update(pending=tuple(pending))

    def keep(self, edit: Edit) -> None:
        """Make an edit's writes and marks the session's."""
        self._metas |= edit.new_metas
        self._changes += edit.changes
        self._marks |= edit.new_marks
        session = self.session = replace(self.session, entities=edit)
        if own := [change for change in edit.changes if not change.shared_key]:
            self.update(digest=digest_after(session.identity.salt, session.status.digest, own))

    def move(self, state: str) -> None:
        """Go to a state. A change of state clears the strikes."""
        if state != self.session.status.state:
            self.update(state=state)
            self.set_strikes(())

    def set_strikes(self, strikes: tuple[str, ...]) -> None:
        if not self.session.counts_by_subject:
            self.update(strikes=strikes)
        elif strikes != self.session.subject_state.strikes:
            self.set(subject_state=replace(self.session.subject_state, strikes=strikes))

    def end_pending(self, decision_id: str) -> bool:
        """End an open grant or review. Return whether the decision had one."""
        pending = self.session.status.pending
        others = [other for other in pending if other.decision_id != decision_id]
        self.update(pending=tuple(others))
        return len(others) < len(pending)

    def hold(self, cause: HoldCause, message: str, decision_id: str) -> None:
        """Hold the session, and its subject too if the policy counts by subject."""
        session, subject_state = self.session, self.session.subject_state
        session_id, now_us = session.identity.session_id, session.now_us
        hold = Hold(f"{decision_id}-{cause}", cause, message, session_id, decision_id, now_us)
        self.update(holds=(*session.status.holds, hold))
        if session.counts_by_subject:
            holds, count = (*subject_state.holds, hold), subject_state.hold_count + 1
            self.set(subject_state=replace(subject_state, holds=holds, hold_count=count))
        self.notice(Kind.HOLD, message, hold=hold)

    def lift(self, hold: Hold, why: str) -> None:
        status, subject_state = self.session.status, self.session.subject_state
        self.update(holds=tuple(other for other in status.holds if other != hold))
        if hold in subject_state.holds:
            others = tuple(other for other in subject_state.holds if other != hold)
            self.set(subject_state=replace(subject_state, holds=others))
        self.notice(Kind.RELEASE, why, hold=hold)

    def notice(self, kind: Kind, message: str, **body: Any) -> None:
        """Queue a record that follows the command's own, such as an alert."""
        self._notices.append((kind, {"message": message, **body}))

    # Recording

    def begin(self, command: Command, actor: str, source: Source) -> None:
        """Attribute the next records to a command. The first of them holds the command."""
        self._actor, self._source = actor, source
        self._unrecorded["command"] = command
        if names := self.session.identity.shared_keys:
            meta = self.session.entities.meta
            self._unrecorded["shared_versions"] = {name: meta(name).version for name in names}

    def record(
        self, kind: Kind | None, decision_id: str = "", action: str = "", **body: Any
    ) -> None:
        """Write the command's record and the queued notices, and cancel the reviews they outdate.

        With no `kind`, the first notice is the command's record.
        """
        moved = self._recorded.status.state != self.session.status.state
        notices, self._notices = self._notices, []
        if kind:
            self.append(kind, decision_id, action, body)
        for notice_kind, notice in notices:
            self.append(notice_kind, decision_id, action, notice)
        if self.session.status.holds or self.session.subject_state.holds:
            self.cancel_reviews("was held")
        elif moved or self.session.status.closed:
            self.cancel_reviews("changed state" if moved else "was closed")

    def cancel_reviews(self, why: str) -> None:
        message = f"The review ended because the session {why}."
        while reviews := self.session.reviews:
            self.end_review(reviews[0].decision_id, Reason.REVIEW_CANCELLED, message)

    def end_review(
        self, decision_id: str, reason: Reason, message: str, next_step: str = ""
    ) -> None:
        progress = self.decision_state(decision_id)
        assert progress
        self.end_pending(decision_id)
        asked, next_step = progress.decision, NOW_HELD if self.session.holds else next_step
        ended = self.decision(
            Verdict.DENY,
            reason,
            action=asked.action,
            message=f"{message} `{asked.action}` was not run. {next_step}".strip(),
            findings=(*asked.findings, Finding("review", message)),
            params=asked.params,
            secrets=asked.secrets,
        )
        self.record(Kind.REVIEW, decision_id, asked.action, decision=ended)

    def append(self, kind: Kind, decision_id: str, action: str, members: dict[str, Any]) -> None:
        """Write one record, with all that has changed since the last."""
        if self.session.status.active_us != self.session.now_us:
            self.update(active_us=self.session.now_us)
        session, before = self.session, None if kind is Kind.SESSION_OPENED else self._recorded
        status = session.status
        if before and kind is not Kind.MIGRATION:
            # A record holds only the entries of these two maps that it changes.
            changed = status.successes.items() - before.status.successes.items()
            old, granted = before.status.granted, status.granted
            granted = (
                {} if granted is old else {k: v for k, v in granted.items() if old.get(k) != v}
            )
            status = replace(status, successes=dict(sorted(changed)), granted=granted)
        body = Body(
            status=status if session.identity.session_id else None,
            changes=tuple(self._changes),
            metas=tuple(self._metas.values()),
            marks=tuple(self._marks.values()),
            **self._unrecorded,
            **members,
        )
        if session.policy.searchable:
            if found := search_values(session.policy, kind, action, body, self.result):
                body = replace(body, searchable=found)
            self.result = None
        header = Header(
            kind=kind,
            time_us=session.now_us,
            actor=self._actor,
            source=self._source,
            policy_version=session.policy.version,
            session_id=session.identity.session_id,
            decision_id=decision_id,
            action=action,
            verdict=body.decision.verdict if body.decision else None,
            reason=body.decision.reason if body.decision else None,
            outcome=body.settlement.outcome if body.settlement else None,
            state_before=before.status.state if before else "",
            state_after=session.status.state,
            fingerprint_before=before.fingerprint if before else "",
            fingerprint_after=session.fingerprint,
        )
        self._recorded = session
        self._unrecorded, self._changes, self._metas, self._marks = {}, [], {}, {}
        self.records.append(record := Record(header, body))
        if decision_id and (
            progress := decision_state_after(self.decision_state(decision_id), record)
        ):
            self._decision_states[decision_id] = progress
