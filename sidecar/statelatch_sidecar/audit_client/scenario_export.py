"""Turning a session's records into a scenario that expects what happened."""

import json
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from statelatch_sidecar.audit_client.bodies import FindingView
from statelatch_sidecar.audit_client.changes import CellChange
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.authoring.scenarios.model import CONFLICT, LAST, REVIEWER, USER
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import Outcome, Reason, Verdict
from statelatch_sidecar.domain.entity import put_cell
from statelatch_sidecar.domain.errors import Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.policy.inputs import InputError, unpack
from statelatch_sidecar.policy.model import ADMIN, HOST, Policy
from statelatch_sidecar.policy.shapes import UNTYPED, Shape
from statelatch_sidecar.policy.syntax.document import Document

# These denials change nothing, and have their cause outside the session.
_FROM_OUTSIDE = (Reason.AGENT_PAUSED, Reason.BACKEND_UNAVAILABLE, Reason.STALE_STATE)
# These come before a call's name is looked at, and change nothing.
_BEFORE_THE_NAME = (Reason.SESSION_HELD, Reason.SESSION_FINISHED, Reason.BUSY)
# With these, or with no reason, the params have passed their check.
_AFTER_THE_PARAMS = ("", Reason.MISSING_FACT, Reason.GUARD_FAILED, Reason.GUARD_ERROR)
# Stands for content that the ledger could not keep, or the policy cannot read.
_UNREADABLE = "(unreadable)"

# A mapping in a scenario's YAML.
Members = dict[str, Json]


class _WholeCommand(msgspec.Struct):
    """A body, read for the engine's own type of its command."""

    command: commands.Command


def export_session(
    session_id: str, records: Sequence[AuditRecord], policy: Policy, found: Iterable[CellChange]
) -> Members:
    """Return a scenario that repeats a session.

    `records` are the session's, and those of others that changed what it shares. `found` are the
    shared cells as they were before the first of those.

    Raises `CallError` if the policy cannot open the session, and `msgspec.ValidationError` for a
    command that is masked, or that this release does not know.
    """
    first = next(record for record in records if record.session_id == session_id)
    subject, attributes = first.body.command.subject, first.body.command.attributes
    opening = commands.Open(session_id, b"", subject, attributes)
    shared_keys = InMemoryEngine(policy, 0).run(opening).session.identity.shared_keys

    steps = _StepBuilder(policy, shared_keys, first.time)
    steps.apply(found, own=False)
    for group in _by_command(records):
        if own := group[0].session_id == session_id:
            steps.add(group)
        steps.apply((change for record in group for change in record.body.changes), own=own)
    return _present(
        name=f"session {session_id}",
        session=session_id,
        subject=subject,
        attributes=attributes or None,
        set=policy.text.settings or None,
        start=first.time,
        steps=steps.finish(),
    )


def _by_command(records: Sequence[AuditRecord]) -> Iterator[list[AuditRecord]]:
    """Group the records that one command gave in one session."""
    group: list[AuditRecord] = []
    for record in records:
        if group and (record.body.command.type or record.session_id != group[0].session_id):
            yield group
            group = []
        group.append(record)
    yield group


class _StepBuilder:
    """Builds a scenario's steps from records, and follows the session's state meanwhile."""

    def __init__(self, policy: Policy, shared_keys: dict[str, str], start: str) -> None:
        self._policy, self._shared_keys, self._time = policy, shared_keys, start
        self._steps: list[Members] = []
        # The step of each proposal, by its decision's id.
        self._proposals: dict[str, Members] = {}
        self._hold_ids: set[str] = set()
        self._state = policy.initial
        self._labels: list[str] = []
        self._values: dict[str, Members] = {name: {} for name in policy.entities}
        # By entity, the fields that others have written since the last step.
        self._written_by_others: dict[str, set[str]] = {}
        self._reviewer_numbers: dict[str, int] = {}

    def add(self, group: list[AuditRecord]) -> None:
        """Add the step for one of the session's own commands, if it needs one."""
        if (step := self._act(group)) is not None:
            self._add_given()
            if group[0].time > self._time:
                step["at"] = self._time = group[0].time
            step["expect"] = self._expect(group)
            self._steps.append(step)

    def apply(self, changes: Iterable[CellChange], *, own: bool) -> None:
        """Follow the changes that the session can see."""
        for change in changes:
            name = change.entity
            # One record of another session can change both what is shared and what is its own.
            shared = (name, change.shared_key) in self._shared_keys.items()
            if shared or (own and name in self._values):
                put_cell(self._values[name], change.field, change.key, change.new)
                if not own:
                    self._written_by_others.setdefault(name, set()).add(change.field)

    def finish(self) -> list[Members]:
        """Return the steps, and a last one that expects the entities as they were left."""
        self._add_given()
        fields = {
            f"{name}.{field.name}": values[field.json_name]
            for name, values in self._values.items()
            for field in self._policy.entities[name].shape.fields.values()
            if field.json_name in values
        }
        return [*self._steps, {"expect": _present(state=self._state, fields=fields or None)}]

    def _add_given(self) -> None:
        """Add a step that stands for others' writes since the last step."""
        given = {
            name: {field: self._values[name].get(field) for field in sorted(fields)}
            for name, fields in self._written_by_others.items()
        }
        if given:
            # A copy, because later changes write into these maps.
            self._steps.append({"given": msgspec.to_builtins(given)})
        self._written_by_others = {}

    def _act(self, group: list[AuditRecord]) -> Members | None:
        """Return what a step does to repeat a command, or None if a scenario need not repeat it."""
        record = group[0]
        if record.body.command.type in ("", "open"):
            return None
        match command := msgspec.json.decode(record.body_json, type=_WholeCommand).command:
            case commands.Propose():
                return self._propose(command, record)
            case commands.SendEvent():
                return self._event(command, record)
            case commands.Report():
                return self._report(command, record.action)
            case commands.Resolve():
                return self._answer(command, record.actor)
            case commands.Claim():
                verb = "withdraw" if record.reason in _FROM_OUTSIDE else "claim"
                return {verb: self._step_id(command.decision_id)}
            case commands.Withdraw():
                return {"withdraw": self._step_id(command.decision_id)}
            case commands.Release():
                outcomes = {True: Outcome.SUCCEEDED.value, False: Outcome.FAILED.value, None: None}
                return _present(
                    release=command.hold_id.rpartition("-")[2],
                    state=command.state or None,
                    outcome=outcomes[command.succeeded],
                    result=command.result_text,
                    skip_steps=command.skip_steps or None,
                    comment=command.comment or None,
                )
            case commands.SetFields():
                by = ADMIN if command.by_admin else HOST
                fields, merge = _readable(command.fields_json), command.merge_maps or None
                return _present(write=command.entity, fields=fields, by=by, merge=merge)
            case commands.RemoveLabels():
                return _present(unlabel=list(command.labels), comment=command.comment or None)
            case commands.Close():
                return {"close": command.session_id}
            case commands.Expire():
                # What cancelled these may be another session's hold, which no step repeats.
                for ended in group:
                    if (ended.kind, ended.reason) == (Kind.REVIEW, Reason.REVIEW_CANCELLED):
                        self._steps.append({"withdraw": self._step_id(ended.decision_id)})
        return {}

    def _answer(self, command: commands.Resolve, actor: str) -> Members:
        by: str | None = USER
        if not command.by_user:
            # Reviewers are told apart by number, so that the file holds nobody's name.
            numbers = self._reviewer_numbers
            number = numbers.setdefault(actor.casefold(), len(numbers) + 1)
            by = f"{REVIEWER}_{number}" if number > 1 else None
        return _present(
            **{"approve" if command.approve else "reject": self._step_id(command.decision_id)},
            by=by,
            groups=list(command.groups) or None,
            params=None if command.params_json is None else _readable(command.params_json),
            comment=command.comment or None,
        )

    def _propose(self, command: commands.Propose, record: AuditRecord) -> Members | None:
        reason, decision = record.reason, record.body.decision
        action = self._policy.actions.get(command.action)
        nameless = action is None and command.model_output is None
        held_elsewhere = reason == Reason.SESSION_HELD and not self._hold_ids
        # The lock may be another session's.
        locked = reason == Reason.BUSY and decision.findings[0].rule != "session"
        if (
            reason in _FROM_OUTSIDE
            or held_elsewhere
            or locked
            or (nameless and reason in _BEFORE_THE_NAME)
        ):
            return None
        step: Members
        if command.model_output is not None or not command.action:
            step = {"output": "{" if command.model_output is None else command.model_output}
        elif nameless and reason != Reason.UNKNOWN_ACTION:
            # Shadow mode let it through, and `propose` would refuse the name as misspelt.
            name, sent = json_text(command.action), command.params_json or "{}"
            step = {"output": f'{{"action": {name}, "params": {sent}}}'}
        else:
            params = _text(command, command.params_json, action.params if action else UNTYPED)
            fits = reason in _AFTER_THE_PARAMS and not decision.shadow
            step = _present(propose=command.action, params=_readable(params) if fits else params)
        wrong_call = reason in (Reason.EXECUTE_REQUIRED, Reason.NO_BACKEND)
        step |= _present(
            confidence=command.confidence,
            risk=command.risk or None,
            risk_assessment=command.risk_assessment or None,
            turn=command.turn_id or None,
            execute=command.execute if wrong_call or (nameless and command.execute) else None,
        )
        self._proposals[command.decision_id] = step
        return step

    def _event(self, command: commands.SendEvent, record: AuditRecord) -> Members | None:
        event, allowed = self._policy.events.get(command.event), not record.reason
        if event is None:
            return None
        if allowed and event.name == commands.USER_MESSAGE:
            return {"user": record.body.decision.params["text"]}
        data = _text(command, command.data_json, event.data)
        return _present(event=event.name, data=_readable(data) if allowed else data)

    def _report(self, command: commands.Report, name: str) -> Members:
        action = self._policy.actions.get(name)
        return _present(
            report=self._step_id(command.decision_id),
            # As text, since a policy can read the very characters.
            result=_text(command, command.result_text, action.result if action else UNTYPED),
            error=command.error,
            **{"tool_error" if command.answered else "unknown": command.unknown},
            stale=command.stale_us is not None or None,
        )

    def _step_id(self, decision_id: str) -> str:
        """Return how a step names a proposal. The proposal's step gets an `id` if it needs one."""
        if decision_id == next(reversed(self._proposals)):
            return LAST
        number = list(self._proposals).index(decision_id) + 1
        return str(self._proposals[decision_id].setdefault("id", f"call-{number}"))

    def _expect(self, group: list[AuditRecord]) -> Members:
        """Move the session on by a command's records, and return what its step expects."""
        first, last = group[0], group[-1]
        for record in group:
            if record.body.hold:
                # A hold has one record when it begins, and one when it is lifted.
                self._hold_ids ^= {record.body.hold.hold_id}
        self._state = last.state_after
        labels_before, self._labels = self._labels, sorted(last.body.labels)
        return _present(
            **_expected_answer(first),
            state=self._state,
            held=bool(self._hold_ids),
            labels=None if self._labels == labels_before else self._labels,
        )


def _expected_answer(record: AuditRecord) -> Members:
    """Return what a step expects of its answer, given the first record of its command."""
    decision, settlement = record.body.decision, record.body.settlement
    match record.body.command.type:
        case "propose" | "send_event" | "claim" if record.reason not in _FROM_OUTSIDE:
            return {
                "verdict": record.verdict,
                "reason": None if record.verdict == Verdict.ALLOW else record.reason,
                "shadow": decision.shadow and decision.shadow.verdict,
                "rules": _rules(decision.findings),
            }
        case "report" | "release" if settlement.outcome:
            return {"outcome": settlement.outcome, "rules": _rules(settlement.findings)}
        case "report":
            return {"rules": [CONFLICT]}
        case "resolve" if record.kind == Kind.ALERT:
            # Of the answers that fail, only a user's denied edit is recorded.
            return {"refused": Cause.CHANGE_REFUSED.name}
    return {}


def _rules(findings: Iterable[FindingView]) -> list[str] | None:
    return sorted({finding.rule for finding in findings}) or None


def _text(
    command: commands.Propose | commands.SendEvent | commands.Report, text: str | None, shape: Shape
) -> str | None:
    """Return a command's content as text, however it was sent."""
    if command.packed is None:
        return _UNREADABLE if command.oversize_bytes else text
    try:
        lenient = isinstance(command, commands.Report)
        return json_text(unpack(command.packed, shape, lenient=lenient)[0])
    except InputError:
        return _UNREADABLE


def _readable(text: str | None) -> Json:
    """Return a JSON object as a mapping, if a scenario would send that the same; else the text."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return text
    document = Document("", yaml_text(value, compact=True))
    same = json_text(document.root.value()) == json_text(value) and not document.problems
    return value if same and isinstance(value, dict) else text


def _present(**members: Json) -> Members:
    return {name: value for name, value in members.items() if value is not None}
