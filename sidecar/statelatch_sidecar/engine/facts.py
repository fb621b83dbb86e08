"""The values that a review or a grant rests on, in the form that its record keeps."""

from collections.abc import Iterable, Mapping

from statelatch_sidecar.domain.decision import Fact
from statelatch_sidecar.domain.values import ALL_SECRET, Json, within
from statelatch_sidecar.engine.scope import Lets, Reads, Scope
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.expressions import Expression, Site, VariableKind
from statelatch_sidecar.policy.expressions.let_values import freeze, thaw
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.shapes import ShapeError


def let_facts(scope: Scope, lets: Mapping[str, Expression]) -> tuple[Fact, ...]:
    """The value of each let that has one."""
    facts = []
    for name, let in lets.items():
        try:
            value = freeze(scope.let(name, let))
        except (EvaluationError, ShapeError):
            continue
        facts.append(Fact(name, value, secrets=ALL_SECRET if scope.withholds(let) else ()))
    return tuple(facts)


def restored_lets(policy: Policy, lets: Mapping[str, Expression], facts: Iterable[Fact]) -> Lets:
    """Undo `let_facts`."""
    lost = EvaluationError("a let had no value when the grant was issued")
    restored: Lets = {name: (lost, {}) for name in lets}
    for fact in facts:
        restored[fact.name] = (thaw(fact.value, lets[fact.name].type, policy.types), {})
    return restored


def read_facts(scope: Scope, reads: Reads) -> tuple[Fact, ...]:
    """The values at the places that were read, in a fixed order."""
    facts = (_fact(scope, site, key) for (_, _, key), site in reads.items())
    return tuple(sorted(facts, key=lambda fact: (fact.name, fact.key or "")))


def value_now(scope: Scope, fact: Fact) -> Json:
    """What stands today where a fact was read, or None if the policy has no such place."""
    policy = scope.policy
    name, _, field_name = fact.name.partition(".")
    if name == "session":
        kind, shape = VariableKind.SESSION, policy.types.built_in("Session")
    elif name in policy.entities:
        kind, shape = VariableKind.ENTITY, policy.entities[name].shape
    else:
        return policy.constants.get(name)
    field = shape.fields.get(field_name)
    if field_name and not (field and (fact.key is None or field.is_map)):
        return None
    return _fact(scope, Site(name, kind, shape, field), fact.key).value


def _fact(scope: Scope, site: Site, key: str | None) -> Fact:
    if site.shape is None:
        return Fact(site.name, scope.policy.constants[site.name])
    members, field, secrets = _members(scope, site, key), site.field, site.shape.secrets
    if site.kind is VariableKind.SESSION and scope.policy.has_secrets:
        secrets = (("user_messages",),)
    if field is None:
        return Fact(site.name, site.shape.with_zeros(members), secrets=secrets)
    value, secrets = members.get(field.json_name, field.zero), within(secrets, field.json_name)
    if key is None:
        return Fact(site.path, value, secrets=secrets)
    hides_key = site.secret_key or field.secret
    return Fact(site.path, value.get(key), key, within(secrets, key), hides_key)


def _members(scope: Scope, site: Site, key: str | None) -> Mapping[str, Json]:
    """What is stored where a site reads, whether or not it is known."""
    if site.kind is VariableKind.SESSION:
        return scope.session_members(site.field_name, key)
    if site.field is None:
        return scope.session.entity(site.name).fields
    value = scope.session.entities.value(site.name, site.field.json_name, key)
    return {} if value is None else {site.field.json_name: value if key is None else {key: value}}
