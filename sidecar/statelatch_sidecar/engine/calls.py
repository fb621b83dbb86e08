"""Reading a proposal: which action, with which params. Nothing here depends on the session."""

from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import Finding, Reason
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.engine.inputs import InputError, check, too_large, unpack
from statelatch_sidecar.formats.model_output import FreeText, MalformedOutput, parse_model_output
from statelatch_sidecar.formats.strict_json import JsonError, JsonSyntaxError, parse_json, plain
from statelatch_sidecar.policy.backends import check_url, known_routes
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Policy
from statelatch_sidecar.policy.shapes import MessageShape


@dataclass
class Call:
    name: str
    # None when the policy has no action of that name.
    action: Action | None
    confidence: float | None
    # As checked. When they fail, as they were sent; when they cannot be read, None.
    params: Json = None
    native: Any = None
    risk_assessment: Json = None
    secrets: Secrets = ()
    # Why the proposal or its params are no good.
    reason: Reason | None = None
    findings: tuple[Finding, ...] = ()

    def fail(self, reason: Reason, rule: str, message: str) -> "Call":
        self.reason, self.findings = reason, (Finding(rule, message),)
        return self


def read_call(policy: Policy, command: Propose, renamed: str = "") -> Call:
    name = renamed or command.action
    call = Call(name, policy.actions.get(name), command.confidence)
    call.risk_assessment = command.risk_assessment or None
    try:
        params = _parse(policy, command, call, renamed)
    except FreeText as error:
        return call.fail(Reason.FREE_TEXT, "parse", str(error))
    except MalformedOutput as error:
        return call.fail(Reason.MALFORMED_OUTPUT, "parse", str(error))
    except JsonSyntaxError as error:
        return call.fail(Reason.MALFORMED_OUTPUT, "parse", f"The call is malformed: {error}.")
    except (JsonError, InputError) as error:
        return call.fail(Reason.INVALID_PARAMS, "params", f"The call's input is refused: {error}.")
    if not isinstance(params, dict):
        return call.fail(Reason.INVALID_PARAMS, "params.type", "The params must be a JSON object.")

    action = call.action
    if action:
        if action.high_risk and (assessment := params.pop(RISK_ASSESSMENT, None)):
            call.risk_assessment = plain(assessment)
        reading = action.params_reading()
        call.params, call.native, call.findings = check(policy, action.params, params, reading)
        if (binding := action.binding) and binding.endpoint.verb and not call.findings:
            call.findings = check_url(binding.endpoint, call.params, known_routes(policy, binding))
        call.secrets = ALL_SECRET if "params" in action.secret_inputs else action.params.secrets
        if action.high_risk and not (call.risk_assessment and str(call.risk_assessment).strip()):
            message = (
                f"`{action.name}` is high-risk, so give a `{RISK_ASSESSMENT}`: what could go wrong."
            )
            call.findings += (Finding("risk_assessment", message, RISK_ASSESSMENT, "a string"),)
    if action is None or call.findings:
        call.reason = Reason.INVALID_PARAMS if action else None
        call.params, call.secrets = plain(params), ALL_SECRET if policy.has_secrets else ()
    return call


def _parse(policy: Policy, command: Propose, call: Call, renamed: str) -> Any:
    if command.oversize_bytes:
        error = too_large(command.oversize_bytes, limits.PROPOSAL_BYTES)
        raise MalformedOutput(f"The call is refused: {error}.")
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
        return unpack(
            command.packed, call.action.params, lenient=call.action.unknown_fields == "drop"
        )
    # Some models send "" for no params. Where there are any, that is a call cut short.
    if command.params_json is None or (command.params_json == "" and _takes_none(call.action)):
        return {}
    return parse_json(command.params_json)


def _takes_none(action: Action | None) -> bool:
    return (
        action is not None and isinstance(action.params, MessageShape) and not action.params.fields
    )
