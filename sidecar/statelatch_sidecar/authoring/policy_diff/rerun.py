"""Running a ledger's commands under another policy, without rewriting what happened.

Each command is judged afresh, and then the state is brought back in line with the facts:

    really          under this policy    so
    ran             denied, or review    it gets a grant all the same, and its result applies
    did not run     allowed              it leaves no grant or reservation
    not reviewed    review               it leaves no review
    ran as edited   not edited           its grant has the params that really ran
    went on         held, or paused      the hold is noted and dropped
    was released    never held           the person's exit or outcome still applies
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from statelatch_sidecar.authoring.policy_diff.pairs import Side
from statelatch_sidecar.authoring.replay import transitions_in
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import DecisionState, with_params
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Body, Kind, Record
from statelatch_sidecar.domain.session import Hold, HoldCause, Status
from statelatch_sidecar.domain.state import AGENT, Key, State
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import Policies, Result, as_if_run, carry_on, decide
from statelatch_sidecar.policy.model import Policy

_JUDGED = (Kind.DECISION, Kind.CLAIM, Kind.EVENT)


def side_of(records: Sequence[Record]) -> Side:
    """The decision, transitions and holds in the records of one command."""
    return Side(
        next((r.body.decision for r in records if r.header.kind in _JUDGED), None),
        transitions_in(records),
        tuple(r.body.hold.cause for r in records if r.header.kind is Kind.HOLD and r.body.hold),
    )


class Rerun:
    """The state that a ledger's commands would have led to under another policy."""

    def __init__(self, policy: Policy) -> None:
        self.state = State()
        self._policy = policy
        self._policies = Policies(policy, {policy.version: policy})
        self._really_paused = False
        # By decision, the params that a person really approved in place of the model's.
        self._edits: dict[str, str] = {}
        self._actor, self._now_us = "", 0

    def run(self, real: list[Record]) -> Side:
        """Run one command again. `real` holds the records that it really gave."""
        header, command = real[0].header, real[0].body.command
        assert command
        self._actor, self._now_us = header.actor, header.time_us
        if isinstance(command, commands.Resolve) and real[0].body.review and real[0].body.decision:
            self._edits[command.decision_id] = json_text(real[0].body.decision.params)
        try:
            match command:
                case commands.Propose():
                    side = self._propose(command, real[0])
                case commands.Claim():
                    side = self._claim(command, real[0])
                case commands.Report():
                    side = self._report(command)
                case commands.SetFields():
                    side = self._run(self._at_current_versions(command))
                case commands.Release():
                    side = self._release(command, real[0])
                case commands.RemoveLabels():
                    side = self._remove_labels(command)
                case _:
                    side = self._run(command)
        except CallError as error:
            # These follow a review that this policy never asked for, which is already listed.
            moot = isinstance(command, commands.Resolve | commands.Withdraw)
            side = Side(error=None if moot else error.cause.name)
        self._follow(real)
        return side

    def assume(self, key: Key, value: object) -> None:
        """Set a part of the state as it really was, since the commands that made it are gone."""
        self.state.put(key, value)
        if key == AGENT:
            self._really_paused = self.state.agent().paused

    def accept(self, real: Record, subject: str) -> None:
        """Apply what a record did outside its session, since its command cannot be run again."""
        body = real.body
        self.state.apply(
            Record(real.header, Body(changes=body.changes, metas=body.metas, marks=body.marks))
        )
        if body.agent:
            self.assume(AGENT, body.agent)
        if body.subject_state and subject:
            self.assume(("subject", subject), body.subject_state)

    def _propose(self, command: commands.Propose, real: Record) -> Side:
        if renamed := self._policy.action_moves.get(real.header.action):
            command = replace(command, action=renamed)
        # Another policy keeps other facts, so a fingerprint that was right must stay right.
        if command.expected_fingerprint == real.header.fingerprint_before:
            command = replace(command, expected_fingerprint="")
        reply = self._decide(command)
        progress = reply.decision_state
        assert progress
        if (progress.grant and not real.body.grant) or (progress.review and not real.body.review):
            self.state.put(
                ("decision", command.decision_id), DecisionState(command, progress.decision)
            )
            if progress.grant:
                self._update(command.session_id, corrections=0)
            side = Side(progress.decision)
        else:
            side = self._apply(reply.records)
        if real.body.grant and not progress.grant:
            self._grant(command.decision_id)
        return side

    def _claim(self, command: commands.Claim, real: Record) -> Side:
        side, edit = Side(), self._edits.pop(command.decision_id, None)
        with suppress(CallError):
            reply = self._decide(command)
            assert reply.decision_state
            decision = reply.decision_state.decision
            really_ran = real.body.grant and edit in (None, json_text(decision.params))
            if really_ran or not reply.decision_state.grant:
                side = self._apply(reply.records)
            side = side._replace(decision=decision)
        progress = self.state.decision_state(command.decision_id)
        if real.body.grant and progress and not progress.grant:
            self._grant(command.decision_id, edit)
        return side

    def _grant(self, decision_id: str, edit: str | None = None) -> None:
        """Grant a call that really ran. It has been counted already, and is not counted again."""
        progress = self.state.decision_state(decision_id)
        assert progress and isinstance(progress.request, commands.Propose)
        request = progress.request
        if edit is not None:
            request = with_params(request, progress.decision, edit)
        self._apply(as_if_run(self._policies, self.state, request, self._now_us).records)

    def _report(self, command: commands.Report) -> Side:
        """The result applies, whether this policy has the host or the sidecar run the action."""
        progress = self.state.decision_state(command.decision_id)
        if not (progress and progress.grant):
            return Side()
        return self._run(replace(command, executed=bool(progress.grant.backend)))

    def _release(self, command: commands.Release, real: Record) -> Side:
        session_id = real.header.session_id
        if session := self.state.session(session_id):
            holds = session.status.holds
            if all(hold.hold_id != command.hold_id for hold in holds):
                cause = HoldCause(command.hold_id.rpartition("-")[2])
                hold = Hold(command.hold_id, cause, "", session_id, command.decision_id, 0)
                self._update(session_id, holds=(*holds, hold))
        progress = self.state.decision_state(command.decision_id)
        if command.succeeded is not None and not (progress and progress.grant):
            # The policy lacks the action, so there is nothing to settle.
            return Side()
        state = self._policy.state_moves.get(command.state, command.state)
        return self._run(replace(command, state=state))

    def _remove_labels(self, command: commands.RemoveLabels) -> Side:
        """Remove those of the labels that this policy has."""
        labels = tuple(label for label in command.labels if label in self._policy.labels)
        return self._run(replace(command, labels=labels)) if labels else Side()

    def _at_current_versions(self, command: commands.SetFields) -> commands.SetFields:
        """The write won its race, whatever versions the fields have reached under this policy."""
        read = commands.GetEntity(command.session_id, command.entity, command.shared_key)
        meta = self._decide(read).session.entity(command.entity).meta
        return replace(command, expected_versions=meta.field_versions)

    def _follow(self, real: list[Record]) -> None:
        """End each review, hold and pause that the real session does not have."""
        for record in real:
            if record.body.agent:
                self._really_paused = record.body.agent.paused
        if self.state.agent().paused and not self._really_paused:
            self.state.put(AGENT, replace(self.state.agent(), paused=False, trips_us=()))
        session_id, status = real[-1].header.session_id, real[-1].body.status
        if status and (session := self.state.session(session_id)):
            for decision_id in _reviews(session.status) - _reviews(status):
                self._run(commands.Withdraw(decision_id))
            if session.status.holds and not status.holds:
                self._apply(carry_on(self._policies, self.state, session_id, self._now_us).records)

    def _run(self, command: commands.Command) -> Side:
        return self._apply(self._decide(command).records)

    def _decide(self, command: commands.Command) -> Result:
        return decide(self._policies, self.state, command, self._actor, self._now_us)

    def _apply(self, records: Sequence[Record]) -> Side:
        for record in records:
            self.state.apply(record)
        return side_of(records)

    def _update(self, session_id: str, **members: object) -> None:
        session = self.state.session(session_id)
        assert session
        status = replace(session.status, **members)
        self.state.put(("session", session_id), replace(session, status=status))


def _reviews(status: Status) -> set[str]:
    return {pending.decision_id for pending in status.pending if pending.review}
