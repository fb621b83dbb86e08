"""Loading an action's conditions: choices, needs, guards and postconditions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy import cel_types, grammar
from statelatch_sidecar.policy.catalogue import UNTYPED, innermost
from statelatch_sidecar.policy.document import Node
from statelatch_sidecar.policy.expressions import Expression, Origin, Variable
from statelatch_sidecar.policy.model import CHOSEN, ENFORCED, Choice, Mode, Rule
from statelatch_sidecar.policy.namespace import Namespace
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.scalars import Scalar
from statelatch_sidecar.policy.sections import Part, Section
from statelatch_sidecar.policy.shapes import Field, MessageShape, Shape
from statelatch_sidecar.policy.steps import load_loop
from statelatch_sidecar.policy.templates import load_template


def read_mode(part: Part, inherited: Mode = ENFORCED) -> Mode:
    """Read `mode` and `enforce_percent`. Without a `mode`, return the inherited one."""
    mode, percent = part.word("mode", "mode"), part["enforce_percent"]
    if percent and part["mode"].text() in ("", "enforce"):
        percent.key.fail("`enforce_percent` goes with `mode: shadow`, beside it")
    if part.count("enforce_percent") > 100:
        percent.fail("expected a percentage from 0 to 100")
    return {"shadow": Mode(part.count("enforce_percent")), "enforce": ENFORCED}.get(mode, inherited)


@dataclass(frozen=True)
class RuleText:
    """A rule whose keys have been read. Its expressions are compiled for each action in turn."""

    part: Part
    # None is every action.
    actions: tuple[str, ...] | None = None

    def applies_to(self, action: str) -> bool:
        return self.actions is None or action in self.actions


def read_rules(
    node: Node, section: Section, actions: Collection[str] | None = None
) -> list[RuleText]:
    """Read one action's rules or, given the actions that they may name, the whole policy's."""
    texts = []
    for item in node.items():
        part = section.read(item)
        listed = part.get("actions")
        if listed and not listed.items():
            listed.fail("name at least one action, or remove `actions` for a rule on all of them")
        for member in part.values():
            member.shared = actions is not None
        texts.append(RuleText(part, listed.some_of(actions or (), "action") if listed else None))
    return texts


@dataclass(frozen=True)
class RuleLoader:
    """Compiles the rules and the choices of one action."""

    names: Namespace
    # The actions and events that `from` may name.
    sources: Collection[str]

    def rules(self, texts: Iterable[RuleText], inputs: Collection[str]) -> tuple[Rule, ...]:
        rules: dict[str, Rule] = {}
        for text in texts:
            rule = self._rule(text.part, inputs)
            if rule.name and rule.name in rules:
                problem = f"`{self.names.owner}` already has a rule `{rule.name}`; rename one"
                text.part["name"].fail(problem)
            rules[rule.name] = rule
        return tuple(rules.values())

    def choices(self, node: Node, params: Shape) -> tuple[Choice, ...]:
        choices = []
        for param, entry in node.mapping().items():
            part = grammar.CHOICE.read(entry) if entry.is_mapping else {"values": entry}
            values = self.names.expression(part["values"], ("now",))
            sources = (
                part["from"].some_of(self.sources, "action or event") if "from" in part else ()
            )
            if not (fields := _param_fields(entry.key, params)):
                continue
            leaf, element = innermost(fields[-1].shape), values.type.element
            if not isinstance(leaf, Scalar):
                entry.key.fail(f"`{param}` is {leaf.cel_type}; name one of its fields")
            elif element is None or not leaf.accepts(element):
                expected = f"a list of {leaf.cel_type}, or a map with such keys"
                part["values"].fail(f"expected {expected}, but this is {values.type}")
            contains = None
            if values.type.name == "map" and element == cel_types.STRING == leaf.cel_type:
                contains = self._contains(part["values"])
            choices.append(Choice(param, fields, values, contains, sources))
        return tuple(choices)

    def _contains(self, values: Node) -> Expression | None:
        """Compile the test of one key against a map of choices, which reads only that entry."""
        # Compiling it again would repeat its problems, at other offsets.
        if values.document.problems:
            return None
        chosen = {CHOSEN: Variable(CHOSEN, Origin.INPUT, cel_types.STRING)}
        return self.names.expression(values, ("now",), chosen, frame=f"{CHOSEN} in (%s\n)")

    def _rule(self, part: Part, inputs: Collection[str]) -> Rule:
        names = self.names
        absent = Node(part["name"].document, None)
        loop, elements = load_loop(part["for_each"], names, inputs)
        return Rule(
            name=part["name"].name(),
            require=names.condition(part["require"], inputs, elements),
            for_each=loop,
            when=names.condition(part["when"], inputs, elements) if part["when"] else None,
            message=load_template(part["message"], names, inputs, elements),
            sources=part.get("from", absent).some_of(self.sources, "action or event"),
            effect=Effect(part.word("else", "effect")) if "else" in part else Effect.DENY,
            strike=part.get("strike", absent).flag(),
            alert=part.get("alert", absent).flag(),
            mode=read_mode(part) if "mode" in part else ENFORCED,
        )


def _param_fields(key: Node, shape: Shape) -> tuple[Field, ...]:
    """Return the fields along a dotted param name, or none if it names an unknown field."""
    fields = []
    for name in key.text().split("."):
        shape = innermost(shape)
        known = shape.fields if isinstance(shape, MessageShape) else {}
        if name not in known:
            hint = "give the action typed `params`" if shape is UNTYPED else suggest(name, known)
            key.fail(f"unknown param `{name}`; {hint}")
            return ()
        fields.append(known[name])
        shape = known[name].shape
    return tuple(fields)
