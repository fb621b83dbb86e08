"""Reading a proposal: which action, with which params."""

from typing import Any

from msgspec import Struct

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import Finding, Reason
from statelatch_sidecar.domain.session import Identity
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.formats.model_output import FreeText, MalformedOutput, parse_model_output
from statelatch_sidecar.formats.strict_json import JsonError, JsonSyntaxError, parse_json, plain
from statelatch_sidecar.policy.inputs import InputError, check, too_large, unpack
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Policy
from statelatch_sidecar.policy.shapes import MessageShape, Validation
from statelatch_sidecar.policy.urls import check_url, known_routes

# Stands in `removed` for fields of a packed message, whose names the policy cannot know.
UNKNOWN_PACKED = "(unknown fields)"


class Call(Struct):
    """A proposal's content, as far as it could be read."""

    name: str
    # None when the policy has no action of that name.
    action: Action | None
    confidence: float | None
    risk_assessment: Json
    shadow: bool = False
    # Whether enough was sent that a tool could be run with it.
    runnable: bool = False
    # What rules see. None when the params do not fit their type.
    checked: Json = None
    # What is recorded and granted: as checked or, in shadow mode and after a fault, as sent.
    params: Json = None
    removed: tuple[str, ...] = ()
    secrets: Secrets = ()
    # Why the proposal or its params are refused.
    reason: Reason | None = None
    findings: tuple[Finding, ...] = ()

    def fail(self, reason: Reason, rule: str, message: str) -> None:
        self.reason, self.findings = reason, (Finding(rule, message),)


def read_call(
    policy: Policy, command: Propose, identity: Identity | None = None, renamed: str = ""
) -> Call:
    """Read a session's proposal. With `renamed` it is a call of that action, whatever it names."""
    name = renamed or command.action
    call = Call(name, policy.actions.get(name), command.confidence, command.risk_assessment or None)
    sent: Any = None
    try:
        sent = _parse(policy, command, call, renamed)
        if not isinstance(sent, dict):
            call.fail(Reason.INVALID_PARAMS, "params.type", "The params must be a JSON object.")
    except FreeText as error:
        call.fail(Reason.FREE_TEXT, "parse", str(error))
    except MalformedOutput as error:
        call.fail(Reason.MALFORMED_OUTPUT, "parse", str(error))
    except JsonSyntaxError as error:
        call.fail(Reason.MALFORMED_OUTPUT, "parse", f"The call is malformed: {error}.")
    except (JsonError, InputError) as error:
        call.fail(Reason.INVALID_PARAMS, "params", f"The call's input is refused: {error}.")
        # The host's tool may well read what is ambiguous here.
        call.runnable = command.model_output is None and not command.execute
    if identity and policy.shadows_some:
        call.shadow = (call.action or policy).mode.shadows(identity)
    if call.reason is None:
        _check(policy, command, call, sent)
    if command.oversize_bytes:
        excess = too_large(command.oversize_bytes, limits.PROPOSAL_BYTES)
        call.fail(Reason.MALFORMED_OUTPUT, "parse", f"The call is refused: {excess}.")
        call.params = call.params if call.shadow else None
    return call


def fitted(action: Action, params: Json) -> Json:
    """Return params that were granted unchecked as rules see them, or None if they do not fit."""
    validation = Validation("params", lenient=True, keep_nulls=action.keep_nulls)
    members = action.params.read(params, "", validation)
    return None if validation.findings else members


def _check(policy: Policy, command: Propose, call: Call, sent: dict[str, Any]) -> None:
    """Check the params, and fill in what the call records, grants and keeps secret."""
    action, params = call.action, sent
    if action:
        validation = action.params_validation()
        if action.high_risk and RISK_ASSESSMENT in sent:
            params = {name: value for name, value in sent.items() if name != RISK_ASSESSMENT}
            call.risk_assessment = plain(sent[RISK_ASSESSMENT]) or call.risk_assessment
            validation.removed.append(RISK_ASSESSMENT)
        call.checked, call.findings = check(policy, action.params, params, validation)
        if action.binding and not call.findings:
            call.findings = _unsendable(policy, action, call.checked, validation)
        if action.high_risk and not (call.shadow or str(call.risk_assessment or "").strip()):
            message = f"`{action.name}` is high-risk, so give a `{RISK_ASSESSMENT}`"
            message += ": what could go wrong."
            call.findings += (Finding("risk_assessment", message, RISK_ASSESSMENT, "a string"),)
        call.params = call.checked
        call.removed += validation.removed_paths
        call.secrets = action.param_secrets
        call.reason = Reason.INVALID_PARAMS if call.findings else None
    # The sidecar can send a backend only an action that it knows, with params that fit.
    call.runnable = not command.execute or not (action is None or call.findings)
    as_sent = call.shadow and not command.execute
    if action is None or call.findings or (as_sent and call.removed):
        # No type says where a secret is in these.
        call.secrets = ALL_SECRET if policy.has_secrets else ()
    if action is None or call.findings or as_sent:
        call.params, call.removed = plain(sent if as_sent else params), ()


def _unsendable(
    policy: Policy, action: Action, params: Json, validation: Validation
) -> tuple[Finding, ...]:
    """Return the reasons why the action's backend could not be sent these params unchanged."""
    binding = action.binding
    assert binding
    if binding.endpoint.verb:
        return check_url(binding.endpoint, params, known_routes(policy, binding))
    if validation.fits_message:
        return ()
    message = "The params hold a null, an unknown field or a number that Protobuf cannot carry."
    return (Finding("params.type", message),)


def _parse(policy: Policy, command: Propose, call: Call, renamed: str) -> Any:
    """Return the params as they were sent. A model's output also fills in the call's action."""
    if command.model_output is not None:
        parsed = parse_model_output(command.model_output)
        call.name = renamed or parsed.action_among(policy.actions)
        call.action = policy.actions.get(call.name)
        call.confidence = parsed.confidence if call.confidence is None else call.confidence
        call.risk_assessment = plain(parsed.risk_assessment) or call.risk_assessment
        return {} if parsed.params is None else parsed.params
    if not command.action:
        raise MalformedOutput("The call names no action.")
    if command.packed:
        if call.action is None:
            raise InputError("it is packed for an action that the policy lacks")
        drops = call.action.unknown_fields == "drop"
        params, had_unknown = unpack(command.packed, call.action.params, lenient=drops)
        call.removed = (UNKNOWN_PACKED,) * had_unknown
        return params
    if command.params_json is None and command.oversize_bytes:
        raise MalformedOutput("The call's content was not kept.")
    # Some models send "" for no params. Where there are any, that is a call cut short.
    if command.params_json is None or (command.params_json == "" and _takes_none(call.action)):
        return {}
    return parse_json(command.params_json)


def _takes_none(action: Action | None) -> bool:
    return (
        action is not None and isinstance(action.params, MessageShape) and not action.params.fields
    )
