"""What a model may see of a tool's output, whether the host ran the tool or a backend did.

Where the action's result could hold a secret, output that no type describes, such as an error or a
result that does not parse, is withheld whole. Any output that is shown is also masked by name.
"""

import re
from collections.abc import Iterator

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import DecisionState, Effect, Grant, Outcome, Settlement
from statelatch_sidecar.domain.values import (
    ALL_SECRET,
    EACH,
    REDACTED,
    Json,
    Secrets,
    json_text,
    masked,
    within,
)
from statelatch_sidecar.formats.strict_json import JsonError, plain
from statelatch_sidecar.policy.inputs import parse_result
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.secret_names import text_masked_by_name
from statelatch_sidecar.policy.shapes import TEXT, Untyped

# A shorter param would match ordinary words and numbers.
_SHORTEST_ECHO = 4
_SECRET_OUTPUT = {
    Outcome.SUCCEEDED: "`{}` ran. Its result is withheld, because it may hold a secret.",
    Outcome.FAILED: "`{}` failed. Its error is withheld, because it may hold a secret.",
    Outcome.UNKNOWN: "`{}` may have run. Its output is withheld, because it may hold a secret.",
}
_SECRET_REST = "The rest of the output is withheld, because it may hold a secret."
_UNCHECKED_OUTPUT = "The output of `{}` is withheld, because the policy did not accept it."


def is_screened(policy: Policy, grant: Grant) -> bool:
    """Return whether `masked_output` can change any output of this grant."""
    action = policy.actions.get(grant.action)
    return policy.has_secrets or bool(action and _may_withhold(action, grant))


def masked_output(
    policy: Policy, progress: DecisionState, text: str | None, *, late: bool, other_text: str = ""
) -> str | None:
    """Return what a model sees in place of a host's report, or None if it may see the report.

    `policy` is the one that issued the grant. `text` is the reported result or error, and None for
    a packed result. A `late` report came after another had settled the grant, so is unchecked.
    `other_text` is the rest of the tool's output, which is left out whole if it may hold a secret.
    """
    grant, settlement = progress.grant, progress.settlement
    assert grant and settlement
    action = policy.actions.get(grant.action)
    if action and _may_withhold(action, grant):
        # A result that has not passed the postconditions may be wrong, or another customer's.
        if late or (action.postconditions and not grant.shadow and _is_unchecked(settlement)):
            return _UNCHECKED_OUTPUT.format(action.name)
        succeeded = settlement.outcome is Outcome.SUCCEEDED
        secrets = result_secrets(action, settlement)
        # This is how a tool says that it found nothing, which the model needs to know.
        is_null = not succeeded and text == "null"
        if not is_null and (secrets or (not succeeded and "error" in action.secret_inputs)):
            if not succeeded or settlement.result is None or () in secrets:
                return _SECRET_OUTPUT[settlement.outcome].format(action.name)
            return scrubbed(policy, progress, json_text(masked(settlement.result, secrets)))
    if not policy.has_secrets:
        return None
    if text is None and late:
        # The settlement has the earlier report's result, so there is no text to mask.
        return _UNCHECKED_OUTPUT.format(grant.action)
    text = json_text(settlement.result) if text is None else text
    shown = scrubbed(policy, progress, text)
    if shown != text:
        return shown
    return None if _is_free_of_secrets(policy, progress, other_text) else f"{text}\n{_SECRET_REST}"


def scrubbed(policy: Policy, progress: DecisionState, text: str) -> str:
    """Mask the secrets that no type marks in a tool's output: by their values and their names."""
    assert progress.grant
    action = policy.actions.get(progress.grant.action)
    if action and action.param_secrets:
        text = _without_echoes(text, action, progress)
    return text_masked_by_name(policy, action, text)


def is_refused(settlement: Settlement) -> bool:
    """Return whether the result broke its type or a postcondition, or a step failed on it."""
    return any(finding.effect is not Effect.WARN for finding in settlement.findings)


def result_secrets(action: Action, settlement: Settlement) -> Secrets:
    """Return the parts of the action's result that no model may see."""
    if action.secret_inputs & {"result", "result_text"}:
        return settlement.secrets or ALL_SECRET
    if reads_secrets(action) and (action.result is TEXT or isinstance(action.result, Untyped)):
        return ALL_SECRET
    return action.result.secrets


def reads_secrets(action: Action) -> bool:
    """Return whether the action's backend is sent a secret field of an entity."""
    return action.binding is not None and action.binding.reads_secrets


def _may_withhold(action: Action, grant: Grant) -> bool:
    """Return whether the action's own types or rules may keep its output from the model."""
    return action.has_secrets or bool(action.postconditions and not grant.shadow)


def _is_free_of_secrets(policy: Policy, progress: DecisionState, text: str) -> bool:
    is_whole = len(text.encode()) <= limits.RESULT_BYTES
    return is_whole and scrubbed(policy, progress, text) == text


def _without_echoes(text: str, action: Action, progress: DecisionState) -> str:
    """Mask each secret param that a tool's output repeats. JSON stays JSON.

    The host may have supplied such a param, so the model may never have seen it.
    """
    found = _secret_leaves(progress.decision.params, action.param_secrets)
    echoes = sorted({leaf for leaf in found if len(leaf) >= _SHORTEST_ECHO}, key=len, reverse=True)
    if not echoes:
        return text
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, echoes))})(?!\w)", re.ASCII)
    try:
        value = plain(parse_result(action, text))
    except JsonError:
        return pattern.sub(REDACTED, text)
    shown = _replaced(value, pattern)
    text = text if shown == value else json_text(shown)
    # Prose is often valid YAML, in which the param is part of a key or a comment, or a number.
    return pattern.sub(REDACTED, text) if action.result_format == "yaml" else text


def _is_unchecked(settlement: Settlement) -> bool:
    return settlement.outcome is not Outcome.FAILED and is_refused(settlement)


def _secret_leaves(value: Json, secrets: Secrets) -> Iterator[str]:
    if not secrets:
        return
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _secret_leaves(member, within(secrets, key))
    elif isinstance(value, list):
        for element in value:
            yield from _secret_leaves(element, within(secrets, EACH))
    elif () in secrets and type(value) in (str, int):
        yield str(value)


def _replaced(value: Json, echoes: re.Pattern[str]) -> Json:
    if isinstance(value, dict):
        return {key: _replaced(member, echoes) for key, member in value.items()}
    if isinstance(value, list):
        return [_replaced(element, echoes) for element in value]
    return echoes.sub(REDACTED, value) if isinstance(value, str) else value
