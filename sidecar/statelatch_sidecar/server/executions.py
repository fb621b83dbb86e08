"""What `Execute` tells the host. The result goes on to a model, so it is masked."""

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain.decision import Outcome, Settlement
from statelatch_sidecar.domain.values import REDACTED, json_text, masked
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.policy.model import Action
from statelatch_sidecar.policy.shapes import MessageShape, Reading
from statelatch_sidecar.server import replies


def response(request: pb.ExecuteRequest, reply: Reply) -> pb.ExecuteResponse:
    ticket = reply.ticket
    assert ticket
    message = pb.ExecuteResponse(
        decision=replies.decision(reply),
        session=replies.session(reply.session, request.entity_view),
    )
    settlement, report = ticket.settlement, ticket.report
    if settlement is None:
        return message
    message.findings.extend(replies.findings(settlement.findings))
    action = reply.session.policy.actions.get(ticket.decision.action)
    if report is None:
        if settlement.outcome is not Outcome.SUCCEEDED:
            message.error = (
                "A person settled it as failed." if ticket.settled else "No answer came in time."
            )
    elif settlement.outcome is not Outcome.SUCCEEDED:
        own_words = report.error or report.unknown
        secret = action is None or action.has_secrets
        message.error = own_words or (REDACTED if secret else report.result_text or "")
    elif action and report.result_text is not None:
        _add_result(message, action, settlement, report.result_text)
        if report.stale_us is not None:
            message.stale = True
            message.result_time.CopyFrom(replies.timestamp(report.stale_us))
    return message


def _add_result(
    message: pb.ExecuteResponse, action: Action, settlement: Settlement, text: str
) -> None:
    shape, reading = action.result, Reading("result", lenient=True)
    # Only the parsed result can be masked, so a type with secrets loses its undeclared fields.
    secret = shape.secrets or (
        settlement.secrets and action.secret_inputs & {"result", "result_text"}
    )
    secrets = settlement.secrets if action.secret_inputs else shape.secrets
    if not secret and not isinstance(shape, MessageShape):
        message.result_text = text
        return
    try:
        value = shape.read(parse_json(text, replace_unsafe=True), "", reading)
    except JsonError:
        value = None
    fits = value is not None and not reading.findings
    message.result_text = (
        text if not secret else json_text(masked(value, secrets)) if fits else REDACTED
    )
    if fits and (packed := replies.packed(shape, masked(value, secrets, None) or {})):
        message.result.CopyFrom(packed)
