"""Origin rules: testing a proposal's values against where its session has seen them."""

from collections.abc import Iterator

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Decision, Effect, Sighting
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import seen
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.seen import Provenance, Seen
from statelatch_sidecar.formats import identifiers
from statelatch_sidecar.policy.cel import EvaluationError, Value
from statelatch_sidecar.policy.model import Policy, Rule

_PLACES: dict[int, str] = {
    Provenance.UNSEEN: "was not given by the user, and is in no result that the policy trusts",
    Provenance.UNTRUSTED: "appears only in the result of `{}`, where the policy does not trust it",
    Provenance.ECHOED: "appears only where `{}` repeated what it was sent",
    Provenance.TRUSTED: "appears in the result of `{}`, but the user did not give it",
    Provenance.PLANTED: "comes from an earlier call of `{}`, and not from the user",
}
_FROM_OUTSIDERS = "appears only in the result of `{}`, which outsiders can write"
_FROM_USER = "came from the user, and is in no result that the policy trusts"
_NOUNS = {"email": "address", "url": "link", "account": "account", "name": "name", "exact": "value"}
_LONGEST_SHOWN = 100


def origin_problems(rule: Rule, scope: Scope) -> Iterator[str]:
    """Say of each value that fails an origin rule where it was seen. All are noted in the scope."""
    for kind, expression in rule.origin:
        values = list(_given(expression.evaluate(scope)))
        is_secret = kind == "exact" or scope.withholds(expression)
        if kind == "any_word":
            if not any(seen.has_user_said(scope, value) for value in values):
                words = "the words that it asks for" if is_secret else json_text(values[:10])
                yield f"The user has said none of {words}."
            continue
        found = [(kind, value) for value in values]
        if kind == "links":
            found = [link for value in values for link in identifiers.links_in(value)]
        if len(found) > limits.ORIGIN_VALUES:
            raise EvaluationError(f"an origin rule takes at most {limits.ORIGIN_VALUES} values")
        for own_kind, value in dict.fromkeys(found):
            source, problem = _origin(rule, scope, seen.key_of(own_kind, value))
            shown, noun = "" if is_secret else value[:_LONGEST_SHOWN], _NOUNS[own_kind]
            scope.sightings.append(Sighting(rule.name, own_kind, shown, source, not problem))
            if problem:
                what = f"The {noun} {json_text(shown)}" if shown else f"This {noun}"
                yield f"{what} {problem}."


def vouchable(policy: Policy, decision: Decision) -> list[Sighting]:
    """The values of a call under review that its user may vouch for.

    A secret is not shown, and a long value is cut short, so nobody has seen either of them whole.
    """
    action = policy.actions.get(decision.action)
    asking = {f.rule for f in decision.findings if f.effect is Effect.REVIEW and not f.shadow}
    rules = {
        guard.name
        for guard in (action.guards if action else ())
        if guard.name in asking and guard.approvers.user and "user" in guard.origin_sources
    }
    return [
        sighting
        for sighting in decision.origins
        if sighting.rule in rules
        and not sighting.accepted
        and 0 < len(sighting.value) < _LONGEST_SHOWN
        and seen.key_of(sighting.kind, sighting.value)
    ]


def _origin(rule: Rule, scope: Scope, key: seen.Key | None) -> tuple[str, str]:
    """Where a value came from, and why that is not enough for the rule, if it is not."""
    is_from_user = key is not None and seen.is_from_user(scope, key)
    if is_from_user and "user" in rule.origin_sources:
        return "user", ""
    provenance, name, _ = seen.seen_in_calls(scope, key) if key else Seen()
    if provenance == Provenance.TRUSTED and "results" in rule.origin_sources:
        return name, ""
    if is_from_user:
        return "user", _FROM_USER
    action = scope.policy.actions.get(name)
    if provenance == Provenance.UNTRUSTED and action and "untrusted" in action.labels:
        return name, _FROM_OUTSIDERS.format(name)
    return name, _PLACES[provenance].format(name)


def _given(value: Value) -> Iterator[str]:
    """The values that an origin rule is to test. Null and the empty string are none."""
    for member in value if isinstance(value, list) else [value]:
        if isinstance(member, list):
            yield from _given(member)
        elif member is not None and (isinstance(member, bool) or not isinstance(member, str | int)):
            raise EvaluationError("a value is not a string")
        else:
            yield from seen.strings_in(member)
