"""From the engine's result to a response of `AgentService`.

A tool's output goes on to a model, so it is masked.
"""

from collections.abc import Callable, Mapping
from typing import Any

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import Finding
from statelatch_sidecar.domain.decision import Grant, Outcome, Settlement
from statelatch_sidecar.domain.values import REDACTED, json_text, masked
from statelatch_sidecar.engine import Result
from statelatch_sidecar.formats.strict_json import JsonError
from statelatch_sidecar.policy.inputs import parse_result
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.shapes import MessageShape, Validation
from statelatch_sidecar.prompting import outputs
from statelatch_sidecar.server import enums, replies


def with_session(response: Any) -> Callable[[Any, Result], Any]:
    """Return the builder of a response class that holds only the session."""

    def respond(request: Any, reply: Result) -> Any:
        reveal = getattr(request, "reveal", False)
        return response(session=replies.session(reply.session, request.entity_view, reveal=reveal))

    return respond


def with_decision(response: Any) -> Callable[[Any, Result], Any]:
    """Return the builder of a response class that holds only the decision."""
    return lambda _request, reply: response(decision=replies.decision(reply))


def report(
    policies: Mapping[str, Policy], request: pb.ReportRequest, reply: Result
) -> pb.ReportResponse:
    progress = reply.decision_state
    assert progress and progress.grant and progress.settlement
    response = pb.ReportResponse(
        outcome=enums.OUTCOME[progress.settlement.outcome],
        duplicate=reply.duplicate,
        session=replies.session(reply.session, request.entity_view),
        findings=_outcome_findings(progress.grant, progress.settlement),
        conflict=reply.conflict,
    )
    # A later policy may lack the action, or give it a result that marks no secret.
    policy = policies[progress.grant.policy_version]
    if outputs.is_screened(policy, progress.grant):
        kind = request.WhichOneof("report")
        text = None if kind in (None, "result") else getattr(request, kind)
        masked_text = outputs.masked_output(
            policy, progress, text, late=reply.conflict, other_text=request.other_text
        )
        if masked_text is not None:
            response.masked_text = masked_text
    return response


def send_event(request: pb.SendEventRequest, reply: Result) -> pb.SendEventResponse:
    session = replies.session(reply.session, request.entity_view)
    return pb.SendEventResponse(decision=replies.decision(reply), session=session)


def claim_grant(request: pb.ClaimGrantRequest, reply: Result) -> pb.ClaimGrantResponse:
    claim = reply.decision_state.claim if reply.decision_state else None
    # With no id, nothing tells a retry from another process's claim.
    retry = claim is not None and claim.request_id == request.request_id != ""
    own = retry or not reply.duplicate
    return pb.ClaimGrantResponse(decision=replies.decision(reply, with_grant=own))


def set_fields(request: pb.SetFieldsRequest, reply: Result) -> pb.SetFieldsResponse:
    entity = replies.entity(reply.session, request.entity)
    return pb.SetFieldsResponse(entity=entity, duplicate=reply.duplicate)


def execute(
    policies: Mapping[str, Policy], request: pb.ExecuteRequest, reply: Result
) -> pb.ExecuteResponse:
    """Return the decision and, if the backend was called, its outcome and masked result."""
    progress = reply.decision_state
    assert progress
    message = pb.ExecuteResponse(
        decision=replies.decision(reply),
        session=replies.session(reply.session, request.entity_view),
    )
    grant, settlement, reported = progress.grant, progress.settlement, progress.report
    if grant is None or settlement is None:
        return message
    message.findings.extend(_outcome_findings(grant, settlement))
    # A later policy may lack the action, or give it a result that marks no secret.
    policy = policies[grant.policy_version]
    action = policy.actions[grant.action]
    # A result that the policy refused may be wrong, or another customer's.
    refused = outputs.is_refused(settlement) and not grant.shadow
    if reported is None:
        if settlement.outcome is not Outcome.SUCCEEDED:
            message.error = (
                "A person settled it as failed." if progress.settled else "No answer came in time."
            )
    elif settlement.outcome is not Outcome.SUCCEEDED:
        own_words = reported.error or reported.unknown
        error = own_words or (REDACTED if action.has_secrets else reported.result_text or "")
        message.error = outputs.scrubbed(policy, progress, error)
    elif reported.result_text is not None and not refused:
        text = outputs.scrubbed(policy, progress, reported.result_text)
        _add_result(message, action, settlement, text)
        if reported.stale_us is not None:
            message.stale = True
            message.result_time.CopyFrom(replies.timestamp(reported.stale_us))
    return message


def _outcome_findings(grant: Grant, settlement: Settlement) -> list[Finding]:
    """Return the findings on a result. Under shadow mode they are marked, so no model is told."""
    findings = list(replies.findings(settlement.findings))
    for finding in findings:
        finding.shadow |= grant.shadow
    return findings


def _add_result(
    message: pb.ExecuteResponse, action: Action, settlement: Settlement, text: str
) -> None:
    """Set a success's result, as text and as the action's own message, without its secrets."""
    shape, secrets = action.result, outputs.result_secrets(action, settlement)
    # A field that the type does not declare cannot be marked, so where a secret may be, it goes.
    declared_only = bool(secrets) or outputs.reads_secrets(action)
    message.result_text = REDACTED if declared_only else text
    if () in secrets or not (declared_only or isinstance(shape, MessageShape)):
        return
    validation = Validation("result", lenient=True)
    try:
        value = shape.read(parse_result(action, text), "", validation)
    except JsonError:
        return
    if validation.findings:
        return
    if declared_only:
        message.result_text = json_text(masked(value, secrets))
    if packed := replies.packed(shape, masked(value, secrets, None)):
        message.result.CopyFrom(packed)
