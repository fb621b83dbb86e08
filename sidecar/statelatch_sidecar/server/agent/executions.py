"""What `Execute` tells the host. The result goes on to a model, so it is masked."""

from collections.abc import Mapping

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
from statelatch_sidecar.server import replies


def response(
    policies: Mapping[str, Policy], request: pb.ExecuteRequest, reply: Result
) -> pb.ExecuteResponse:
    """Return the decision and, if the backend was called, its outcome and masked result."""
    progress = reply.decision_state
    assert progress
    message = pb.ExecuteResponse(
        decision=replies.decision(reply),
        session=replies.session(reply.session, request.entity_view),
    )
    grant, settlement, report = progress.grant, progress.settlement, progress.report
    if grant is None or settlement is None:
        return message
    message.findings.extend(outcome_findings(grant, settlement))
    # A later policy may lack the action, or give it a result that marks no secret.
    policy = policies[grant.policy_version]
    action = policy.actions[grant.action]
    # A result that the policy refused may be wrong, or another customer's.
    refused = outputs.is_refused(settlement) and not grant.shadow
    if report is None:
        if settlement.outcome is not Outcome.SUCCEEDED:
            message.error = (
                "A person settled it as failed." if progress.settled else "No answer came in time."
            )
    elif settlement.outcome is not Outcome.SUCCEEDED:
        own_words = report.error or report.unknown
        error = own_words or (REDACTED if action.has_secrets else report.result_text or "")
        message.error = outputs.scrubbed(policy, progress, error)
    elif report.result_text is not None and not refused:
        text = outputs.scrubbed(policy, progress, report.result_text)
        _add_result(message, action, settlement, text)
        if report.stale_us is not None:
            message.stale = True
            message.result_time.CopyFrom(replies.timestamp(report.stale_us))
    return message


def outcome_findings(grant: Grant, settlement: Settlement) -> list[Finding]:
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
