"""From a request to a command.

What the host chose (ids, scores) is checked here, and a wrong one fails the call. What a model or
a tool wrote goes to the engine unread, so that a wrong one is a record.
"""

import os
from typing import Any

from google.protobuf import any_pb2

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.commands import Packed, bounded
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.checks import checked_comment, checked_id, checked_size, invalid


def wait_s(request: pb.ClaimGrantRequest | pb.ExecuteRequest) -> float:
    seconds = request.wait.seconds + request.wait.nanos / 1e9
    if not 0 <= seconds <= limits.WAIT_S:
        raise invalid(f"`wait` must be from 0 to {limits.WAIT_S} seconds")
    return seconds


def open_session(request: pb.OpenSessionRequest, _runtime: Runtime) -> commands.Open:
    attributes = dict(sorted(request.attributes.items()))
    text = "".join((*attributes, *attributes.values()))
    if len(text.encode()) > limits.ATTRIBUTES_BYTES or "\0" in text:
        raise invalid(f"`attributes` must be at most {limits.ATTRIBUTES_BYTES} bytes, with no NUL")
    return commands.Open(
        session_id=checked_id("session_id", request.session_id),
        salt=os.urandom(16),
        subject=checked_id("subject", request.subject, required=False),
        attributes=attributes,
    )


def get_session(request: pb.GetSessionRequest, _runtime: Runtime) -> commands.GetSession:
    return commands.GetSession(checked_id("session_id", request.session_id))


def close_session(request: pb.CloseSessionRequest, _runtime: Runtime) -> commands.Close:
    return commands.Close(checked_id("session_id", request.session_id))


def get_decision(request: pb.GetDecisionRequest, _runtime: Runtime) -> commands.GetDecision:
    return commands.GetDecision(checked_id("decision_id", request.decision_id))


def propose(request: pb.ProposeRequest | pb.ExecuteRequest, runtime: Runtime) -> commands.Propose:
    validate_only = isinstance(request, pb.ProposeRequest) and request.validate_only
    session_id = checked_id("session_id", request.session_id)
    request_id = checked_id("request_id", request.request_id, required=not validate_only)
    if len(request.risk) > limits.RISK_KINDS:
        raise invalid(f"`risk` may have at most {limits.RISK_KINDS} scores")
    risk = {
        checked_id("risk", kind): _score("risk", request.risk[kind])
        for kind in sorted(request.risk)
    }

    call = request.call
    sent: dict[str, Any] = {}
    if request.HasField("model_output"):
        sent = {"model_output": request.model_output}
    elif call.HasField("params_json"):
        sent = {"params_json": call.params_json}
    elif call.HasField("params"):
        sent = {"packed": _packed(call.params)}
    content = sent and bounded(limits.PROPOSAL_BYTES, **sent)
    if runtime.policy.shadows_some:
        # Shadow mode refuses no call for its size.
        content |= sent
    return commands.Propose(
        session_id=session_id,
        decision_id="" if validate_only else runtime.decision_id(session_id, request_id),
        request_id=request_id,
        turn_id=checked_id("turn_id", request.turn_id, required=False),
        # No action has a name this long, so the cut one is unknown too.
        action=call.action[: limits.ID_BYTES],
        confidence=_score("confidence", request.confidence)
        if request.HasField("confidence")
        else None,
        risk=risk,
        risk_assessment=checked_comment(request.risk_assessment, "risk_assessment"),
        expected_fingerprint=checked_id(
            "expected_fingerprint", request.expected_fingerprint, required=False
        ),
        validate_only=validate_only,
        execute=isinstance(request, pb.ExecuteRequest),
        **content,
    )


def report(request: pb.ReportRequest, _runtime: Runtime) -> commands.Report:
    decision_id = checked_id("decision_id", request.decision_id)
    match request.WhichOneof("report"):
        case "result_text":
            content = bounded(limits.RESULT_BYTES, result_text=request.result_text)
        case "result":
            content = bounded(limits.RESULT_BYTES, packed=_packed(request.result))
        case "error" | "unknown" as kind:
            content = {kind: _truncated(getattr(request, kind))}
        case "tool_error":
            content = {"unknown": _truncated(request.tool_error), "answered": True}
        case _:
            raise invalid("set one of `result_text`, `result`, `error`, `tool_error` and `unknown`")
    return commands.Report(decision_id, **content)


def send_event(request: pb.SendEventRequest, runtime: Runtime) -> commands.SendEvent:
    session_id = checked_id("session_id", request.session_id)
    request_id = checked_id("request_id", request.request_id)
    if request.HasField("data"):
        content = bounded(limits.EVENT_BYTES, packed=_packed(request.data))
    else:
        content = bounded(limits.EVENT_BYTES, data_json=request.data_json)
    decision_id = runtime.decision_id(session_id, request_id)
    event = checked_id("event", request.event)
    return commands.SendEvent(session_id, decision_id, event, request_id, **content)


def claim_grant(request: pb.ClaimGrantRequest, _runtime: Runtime) -> commands.Claim:
    request_id = checked_id("request_id", request.request_id, required=False)
    return commands.Claim(checked_id("decision_id", request.decision_id), request_id)


def withdraw(request: pb.WithdrawRequest, _runtime: Runtime) -> commands.Withdraw:
    return commands.Withdraw(checked_id("decision_id", request.decision_id))


def execute(request: pb.ExecuteRequest, runtime: Runtime) -> commands.Propose | commands.Claim:
    if request.HasField("decision_id"):
        return commands.Claim(checked_id("decision_id", request.decision_id), execute=True)
    return propose(request, runtime)


def set_fields(request: pb.SetFieldsRequest, runtime: Runtime) -> commands.SetFields:
    return write(request, runtime, checked_id("session_id", request.session_id))


def write(request: Any, runtime: Runtime, session_id: str, **more: Any) -> commands.SetFields:
    """Return the command of a `SetFields` or a `CorrectEntity` request."""
    request_id = checked_id("request_id", request.request_id)
    versions = request.expected_versions
    return commands.SetFields(
        session_id=session_id,
        decision_id=runtime.decision_id(session_id, request_id),
        entity=checked_id("entity", request.entity),
        fields_json=checked_size("fields_json", request.fields_json, limits.EVENT_BYTES),
        merge_maps=request.merge_maps,
        request_id=request_id,
        expected_versions={
            checked_id("expected_versions", n): versions[n] for n in sorted(versions)
        },
        **more,
    )


def _truncated(text: str) -> str:
    return text.encode()[: limits.RESULT_BYTES].decode(errors="ignore")


def _score(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise invalid(f"`{name}` must be from 0 to 1")
    return value


def _packed(message: any_pb2.Any) -> Packed:
    return Packed(message.TypeName(), message.value)
