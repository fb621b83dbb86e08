"""A learned rule: its text, its evidence, and a made-up call that shows it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from statelatch_sidecar.authoring.learning.actions import Param, as_text
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST, Evidence, proven
from statelatch_sidecar.authoring.learning.examples import Example, Setting, made_up_id
from statelatch_sidecar.authoring.learning.facts import Fact, Read
from statelatch_sidecar.authoring.learning.words import LONGEST_NAME, snake
from statelatch_sidecar.authoring.scaffold.names import unused

if TYPE_CHECKING:
    from statelatch_sidecar.authoring.learning.referents import Referent


@dataclass
class Use:
    """A rule on one action."""

    evidence: Evidence
    # What a call needs to meet the rule, and the change to it that breaks the rule.
    met: Example = field(default_factory=Example)
    broken: Example = field(default_factory=Example)
    # The param that it is about, and the object that this names if the rule is met.
    param: Param | None = None
    referent: "Referent | None" = None


@dataclass
class Rule:
    """A need or a guard."""

    section: Literal["needs", "guards"]
    name: str
    # Its keys in the policy, apart from `name` and `actions`.
    keys: dict[str, Any]
    uses: dict[str, Use]
    facts: tuple[Fact, ...] = ()
    reads: tuple[Read, ...] = ()
    lets: dict[str, str] = field(default_factory=dict)

    @property
    def evidence(self) -> Evidence:
        return Evidence.pooled(use.evidence for use in self.uses.values())

    def only_for(self, actions: Iterable[str]) -> "Rule":
        return replace(self, uses={action: self.uses[action] for action in actions})


def over_ids(param: Param) -> tuple[dict[str, Any], str]:
    """The keys that apply a rule to each id that the param has, and the CEL of that id."""
    ids = param.cel(as_text(param.kind))
    if param.is_list:
        return {"for_each": {"id": ids}}, "id"
    return {"when": param.presence} if param.presence else {}, ids


def tried_on_ids(
    param: Param, is_met: Callable[[Call, str], bool | None], shown: list[Setting], own: str | int
) -> Use:
    """Try a test on each call's ids. It gives None where it cannot tell.

    In a scenario, `shown` supplies the id `own`, and any other id breaks the rule.
    """
    tried = ((c, [is_met(c, text) for text in param.ids(c)]) for c in param.action.calls)
    given = Setting(param.action.name, "params", param.path, own)
    other = given._replace(value=made_up_id(param.noun, param.kind, is_other=True), entry=own)
    return Use(Evidence.of_each(tried), Example([*shown, given]), Example([other]), param)


def merged(candidates: Iterable[Rule]) -> list[Rule]:
    """One rule for all the candidates that have the same text."""
    by_text: dict[str, Rule] = {}
    for rule in candidates:
        first = by_text.setdefault(repr((rule.keys, rule.lets)), rule)
        first.uses = first.uses | rule.uses
    return list(by_text.values())


def kept(candidates: Iterable[Rule], fewest: int = FEWEST) -> list[Rule]:
    """The candidates that the evidence proves, each for the actions on which it holds."""
    rules = (
        rule.only_for(proven({action: use.evidence for action, use in rule.uses.items()}, fewest))
        for rule in merged(candidates)
    )
    return [rule for rule in rules if rule.uses]


def with_distinct_names(rules: Sequence[Rule]) -> list[Rule]:
    """Where rules share a name, each that is on a single action takes that action's name too."""
    sharing = Counter(rule.name for rule in rules)
    named: list[Rule] = []
    for rule in rules:
        name, (action, *others) = rule.name, rule.uses
        if sharing[name] > 1 and not others:
            name = f"{name}_for_{snake(action)}"
        name = unused(name[:LONGEST_NAME], [other.name for other in named])
        named.append(replace(rule, name=name))
    return named
