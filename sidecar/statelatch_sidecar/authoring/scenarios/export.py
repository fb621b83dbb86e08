"""Turning a session's records into a scenario that expects what happened."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import msgspec

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.authoring.scenarios.model import LAST, REVIEWER, USER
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
_AT_THE_DOOR = (Reason.SESSION_HELD, Reason.SESSION_FINISHED, Reason.BUSY)
_PAST_PARAMS = (None, Reason.MISSING_FACT, Reason.GUARD_FAILED, Reason.GUARD_ERROR)
# Stands for content that the ledger could not keep, or the policy cannot read.
_UNREADABLE = "(unreadable)"

Members = dict[str, Any]


class ShownRecord(Protocol):
    """A record, with its body as a reader of the ledger sees it."""

    @property
    def session_id(self) -> str: ...
    @property
    def decision_id(self) -> str: ...
    @property
    def time(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def actor(self) -> str: ...
    @property
    def action(self) -> str: ...
    @property
    def state_after(self) -> str: ...
    @property
    def body(self) -> Members: ...


def export_session(session_id: str, records: Sequence[ShownRecord], policy: Policy) -> Members:
    """`records` are the session's, and those of others that changed what it shares."""
    first = next(record for record in records if record.session_id == session_id)
    opened = first.body["command"]
    subject, attributes = opened.get("subject", ""), opened.get("attributes", {})
    opening = commands.Open(session_id, b"", subject, attributes)
    shared_keys = InMemoryEngine(policy, 0).run(opening).session.identity.shared_keys

    export = _Export(policy, shared_keys, first.time)
    for group in _by_command(records):
        export.add(group, own=group[0].session_id == session_id)
    return _present(
        name=f"session {session_id}",
        session=session_id,
        subject=subject,
        attributes=attributes or None,
        set=policy.text.settings or None,
        start=first.time,
        steps=export.finished(),
    )


def _by_command(records: Sequence[ShownRecord]) -> Iterator[list[ShownRecord]]:
    """Of the records that one command gives, only the first holds it."""
    group: list[ShownRecord] = []
    for record in records:
        if group and ("command" in record.body or record.session_id != group[0].session_id):
            yield group
            group = []
        group.append(record)
    yield group


class _Export:
    """A scenario's steps, as they are built from records."""

    def __init__(self, policy: Policy, shared_keys: dict[str, str], start: str) -> None:
        self._policy, self._shared_keys, self._time = policy, shared_keys, start
        self._steps: list[Members] = []
        self._proposals: dict[str, Members] = {}
        self._holds: set[str] = set()
        self._state = policy.initial
        self._labels: list[str] = []
        self._values: dict[str, Members] = {name: {} for name in policy.entities}
        # What others have written since the last step.
        self._foreign: dict[str, set[str]] = {}
        self._reviewers: dict[str, int] = {}

    def add(self, group: list[ShownRecord], *, own: bool) -> None:
        if own and (step := self._act(group)) is not None:
            self._give()
            if group[0].time > self._time:
                step["at"] = self._time = group[0].time
            step["expect"] = self._expect(group)
            self._steps.append(step)
        for change in (change for record in group for change in record.body.get("changes", ())):
            name, field = change["entity"], change["field"]
            # One record of another session can change both what is shared and what is its own.
            shared = (name, change.get("shared_key")) in self._shared_keys.items()
            if shared or (own and name in self._values):
                put_cell(self._values[name], field, change.get("key"), change.get("new"))
                if not own:
                    self._foreign.setdefault(name, set()).add(field)

    def finished(self) -> list[Members]:
        """The steps, and a last one that expects the entities as they were left."""
        self._give()
        fields = {
            f"{name}.{field.name}": values[field.json_name]
            for name, values in self._values.items()
            for field in self._policy.entities[name].shape.fields.values()
            if field.json_name in values
        }
        return [*self._steps, {"expect": _present(state=self._state, fields=fields or None)}]

    def _give(self) -> None:
        given = {
            name: {field: self._values[name].get(field) for field in sorted(fields)}
            for name, fields in self._foreign.items()
        }
        if given:
            # A copy, because later changes write into these maps.
            self._steps.append({"given": msgspec.to_builtins(given)})
        self._foreign = {}

    def _act(self, group: list[ShownRecord]) -> Members | None:
        """None for a command that a scenario has no need to repeat."""
        record = group[0]
        sent = record.body.get("command", {})
        if sent.get("type") in (None, "open"):
            return None
        decision = record.body.get("decision", {})
        match command := msgspec.convert(sent, commands.Command):
            case commands.Propose():
                return self._propose(command, decision)
            case commands.SendEvent():
                return self._event(command, decision)
            case commands.Report():
                return self._report(command, record.action)
            case commands.Resolve():
                return self._answer(command, record.actor)
            case commands.Claim():
                outside = decision.get("reason") in _FROM_OUTSIDE
                return {"withdraw" if outside else "claim": self._id(command.decision_id)}
            case commands.Withdraw():
                return {"withdraw": self._id(command.decision_id)}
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
                    if ended.body.get("decision", {}).get("reason") == Reason.REVIEW_CANCELLED:
                        self._steps.append({"withdraw": self._id(ended.decision_id)})
        return {}

    def _answer(self, command: commands.Resolve, actor: str) -> Members:
        """Reviewers are told apart by number, so that the file holds nobody's name."""
        by: str | None = USER
        if not command.by_user:
            number = self._reviewers.setdefault(actor.casefold(), len(self._reviewers) + 1)
            by = f"{REVIEWER}_{number}" if number > 1 else None
        return _present(
            **{"approve" if command.approve else "reject": self._id(command.decision_id)},
            by=by,
            groups=list(command.groups) or None,
            params=None if command.params_json is None else _readable(command.params_json),
            comment=command.comment or None,
        )

    def _propose(self, command: commands.Propose, decision: Members) -> Members | None:
        reason, action = decision.get("reason"), self._policy.actions.get(command.action)
        nameless = action is None and command.model_output is None
        held_elsewhere = reason == Reason.SESSION_HELD and not self._holds
        # The lock may be another session's.
        locked = reason == Reason.BUSY and decision["findings"][0]["rule"] != "session"
        if (
            reason in _FROM_OUTSIDE
            or held_elsewhere
            or locked
            or (nameless and reason in _AT_THE_DOOR)
        ):
            return None
        step: Members
        if command.model_output is not None or not command.action:
            step = {"output": "{" if command.model_output is None else command.model_output}
        elif nameless and reason != Reason.UNKNOWN_ACTION:
            # Shadow mode let it through, and `propose` takes such a name for a slip of the pen.
            name, sent = json_text(command.action), command.params_json or "{}"
            step = {"output": f'{{"action": {name}, "params": {sent}}}'}
        else:
            params = _text(command, command.params_json, action.params if action else UNTYPED)
            fits = reason in _PAST_PARAMS and "shadow" not in decision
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

    def _event(self, command: commands.SendEvent, decision: Members) -> Members | None:
        event, allowed = self._policy.events.get(command.event), "reason" not in decision
        if event is None:
            return None
        if allowed and event.name == commands.USER_MESSAGE:
            return {"user": decision["params"]["text"]}
        data = _text(command, command.data_json, event.data)
        return _present(event=event.name, data=_readable(data) if allowed else data)

    def _report(self, command: commands.Report, name: str) -> Members:
        action = self._policy.actions.get(name)
        return _present(
            report=self._id(command.decision_id),
            # As text, since a policy can read the very characters.
            result=_text(command, command.result_text, action.result if action else UNTYPED),
            error=command.error,
            **{"tool_error" if command.answered else "unknown": command.unknown},
            stale=command.stale_us is not None or None,
        )

    def _id(self, decision_id: str) -> str:
        if decision_id == next(reversed(self._proposals)):
            return LAST
        number = list(self._proposals).index(decision_id) + 1
        return str(self._proposals[decision_id].setdefault("id", f"call-{number}"))

    def _expect(self, group: list[ShownRecord]) -> Members:
        body, kind = group[0].body, group[0].body["command"]["type"]
        for hold in (record.body["hold"] for record in group if "hold" in record.body):
            # A hold has one record when it begins, and one when it is lifted.
            self._holds ^= {hold["hold_id"]}
        self._state = group[-1].state_after
        labels_before, self._labels = self._labels, sorted(group[-1].body.get("labels", ()))

        decision = body.get("decision", {}) if kind in ("propose", "send_event", "claim") else {}
        decision = {} if decision.get("reason") in _FROM_OUTSIDE else decision
        settlement = body.get("settlement", {}) if kind in ("report", "release") else {}
        rules = {f["rule"] for part in (decision, settlement) for f in part.get("findings", ())}
        if kind == "report" and not settlement:
            rules = {"conflict"}
        shadow, is_alert = decision.get("shadow", {}).get("verdict"), group[0].kind == Kind.ALERT
        return _present(
            verdict=decision.get("verdict"),
            reason=decision.get("reason") if decision.get("verdict") != Verdict.ALLOW else None,
            shadow=shadow,
            # Of the answers that fail, only a user's denied edit is recorded.
            refused=Cause.CHANGE_REFUSED.name if kind == "resolve" and is_alert else None,
            outcome=settlement.get("outcome"),
            rules=sorted(rules) or None,
            state=self._state,
            held=bool(self._holds),
            labels=None if self._labels == labels_before else self._labels,
        )


def _text(
    command: commands.Propose | commands.SendEvent | commands.Report, text: str | None, shape: Shape
) -> str | None:
    """A command's content as text, however it was sent."""
    if command.packed is None:
        return _UNREADABLE if command.oversize_bytes else text
    try:
        lenient = isinstance(command, commands.Report)
        return json_text(unpack(command.packed, shape, lenient=lenient)[0])
    except InputError:
        return _UNREADABLE


def _readable(text: str | None) -> Json:
    """A valid JSON object as a mapping, if a scenario would send that as the same; else as text."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return text
    document = Document("", yaml_text(value, compact=True))
    same = json_text(document.root.value()) == json_text(value) and not document.problems
    return value if same and isinstance(value, dict) else text


def _present(**members: Json) -> Members:
    return {name: value for name, value in members.items() if value is not None}
