"""Loading the policy's counters, for each action that they apply to."""

from collections.abc import Collection
from datetime import tzinfo

from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.domain.entity import COUNTER_PREFIX
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.expressions import Expression, standing_for
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import load_template
from statelatch_sidecar.policy.loader.rules import RuleText, read_approvers, read_mode
from statelatch_sidecar.policy.model import Counter, Rule
from statelatch_sidecar.policy.syntax.document import Node

_NUMBERS = {"int", "uint", "double", "dyn"}
_KEYS = {"string", "int", "uint", "bool", "list", "dyn"}


def load_counter(name: str, text: RuleText, names: Namespace, inputs: Collection[str]) -> Counter:
    part = text.part

    def typed(key: str, types: set[str], expected: str) -> Expression | None:
        expression = names.expression(part[key], inputs) if part[key] else None
        if expression and not expression.type.names() <= types:
            part[key].fail(f"expected {expected}, but this is {expression.type}")
        return expression

    key = typed("key", _KEYS, "a string, an integer or a list of those")
    amount = typed("sum", _NUMBERS, "a number")
    limit = typed("at_most", _NUMBERS, "a number") or standing_for("", [])
    window_s, rest_us = divmod(part.duration_us("window"), SECOND_US)
    if rest_us:
        part["window"].fail("a window is a whole number of seconds")
    if part["window"] and part["day"]:
        part["day"].key.fail("a counter has a `window` or a `day`, not both")
    period = f"in {part['window'].text()}" if window_s else "a day" if part["day"] else "in all"
    parts = [expression for expression in (key, amount, limit) if expression]
    rule = Rule(
        name=name,
        require=standing_for(f"at most {limit.text} {period}", parts),
        when=names.condition(part["when"], inputs) if part["when"] else None,
        message=load_template(part["message"], names, inputs),
        effect=Effect(part.word("else", "effect")),
        approvers=read_approvers(part),
        alert=part["alert"].flag(),
        mode=read_mode(part),
        shared_with=text.shared_with,
    )
    entity = COUNTER_PREFIX + (part["renamed_from"].name() or name)
    unit = names.unit_of(amount) if amount else None
    return Counter(rule, entity, limit, key, amount, window_s, _zone(part["day"]), period, unit)


def _zone(node: Node) -> tzinfo | None:
    try:
        return cel.zone(node.text()) if node else None
    except cel.EvaluationError:
        node.fail("expected a time zone, such as `Europe/Paris`, `UTC` or `-05:00`")
        return None
