"""Loading an action's conditions: choices, needs, guards and postconditions."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Approvers, check_group
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind, standing_for
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import load_template
from statelatch_sidecar.policy.loader.steps import Elements, load_loop
from statelatch_sidecar.policy.model import CHOSEN, ENFORCED, Choice, Mode, Rule
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes import UNTYPED, Field, MessageShape, Shape, item_of
from statelatch_sidecar.policy.shapes.scalars import Scalar
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Part, Section


def read_mode(part: Part, inherited: Mode = ENFORCED) -> Mode:
    """Read `mode` and `enforce_percent`. Without a `mode`, return the inherited one."""
    mode, percent = part.word("mode", "mode"), part["enforce_percent"]
    if percent and part["mode"].text() in ("", "enforce"):
        percent.key.fail("`enforce_percent` goes with `mode: shadow`, beside it")
    if part.count("enforce_percent") > 100:
        percent.fail("expected a percentage from 0 to 100")
    return {"shadow": Mode(part.count("enforce_percent")), "enforce": ENFORCED}.get(mode, inherited)


def read_approvers(part: Part) -> Approvers:
    """Read a guard's or a counter's `approvers`."""
    if not (node := part.get("approvers")):
        return ANY_REVIEWER
    if part["else"].text() != Effect.REVIEW:
        node.key.fail("`approvers` goes with `else: review`")
    if not node.is_mapping:
        if node.is_list or node.text() != "user":
            node.fail("expected `user`, or reviewers as in `{group: finance, count: 2}`")
        return Approvers(user=True)
    reviewers = grammar.APPROVERS.read(node)
    try:
        group = check_group(reviewers["group"].text()) if "group" in node.mapping() else ""
    except ValueError as error:
        reviewers["group"].fail(str(error))
        return ANY_REVIEWER
    return Approvers(group=group, count=reviewers.count("count"))


@dataclass(frozen=True)
class RuleText:
    """A rule whose keys have been read. Its expressions are compiled for each action in turn."""

    part: Part
    # With neither, it applies to every action.
    actions: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    @property
    def shared_with(self) -> tuple[str, ...] | None:
        """For a policy-wide rule, its actions and then its tags."""
        return (*self.actions, *self.tags) if "actions" in self.part else None

    def applies_to(self, action: str, tags: Collection[str]) -> bool:
        is_for_all = not (self.part.get("actions") or self.part.get("tags"))
        return is_for_all or action in self.actions or any(tag in self.tags for tag in tags)


def read_rules(node: Node, section: Section) -> list[RuleText]:
    """Read one action's rules."""
    return [RuleText(section.read(item)) for item in node.items()]


def read_policy_rule(
    node: Node, section: Section, actions: Collection[str], tags: Collection[str]
) -> RuleText:
    """Read a rule of the whole policy, given the actions and the tags that it may name."""
    part = section.read(node)
    for key, what in (("actions", "action"), ("tags", "tag")):
        if part[key] and not part[key].items():
            part[key].fail(f"name at least one {what}, or remove `{key}` for a rule on all of them")
    for member in part.values():
        member.shared = True
    return RuleText(
        part, part["actions"].some_of(actions, "action"), part["tags"].some_of(tags, "tag")
    )


@dataclass(frozen=True)
class RuleLoader:
    """Compiles the rules and the choices of one action."""

    names: Namespace
    # The actions and events that `from` may name.
    sources: Collection[str]

    def rules(self, texts: Iterable[RuleText], inputs: Collection[str]) -> tuple[Rule, ...]:
        rules: dict[str, Rule] = {}
        for text in texts:
            rule = replace(self._rule(text.part, inputs), shared_with=text.shared_with)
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
            if not (fields := param_fields(entry.key, params, item_of)):
                continue
            leaf, element = item_of(fields[-1].shape), values.type.element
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
        chosen = {CHOSEN: Variable(CHOSEN, VariableKind.INPUT, cel_types.STRING)}
        return self.names.expression(values, ("now",), chosen, wrapper=f"{CHOSEN} in (%s\n)")

    def _rule(self, part: Part, inputs: Collection[str]) -> Rule:
        names = self.names
        # A need and a postcondition lack some of a guard's keys.
        absent = Node(part["name"].document, None)
        loop, elements = load_loop(part["for_each"], names, inputs)
        origin = self._origin(part, inputs, elements) if "origin" in part else ()
        sources = part.get("sources", absent).some_of(("user", "results"), "source")
        if sources and "user" not in sources and any(kind == "any_word" for kind, _ in origin):
            part["sources"].fail("`any_word` looks at the user's words, so it needs `user`")
        if part.get("within") and not part["from"]:
            part["within"].key.fail("`within` goes with `from`, which names the lookup")
        if origin:
            require = _origin_condition(origin)
        else:
            require = names.condition(part["require"], inputs, elements)
        return Rule(
            name=part["name"].name(),
            require=require,
            for_each=loop,
            when=names.condition(part["when"], inputs, elements) if part["when"] else None,
            message=load_template(part["message"], names, inputs, elements),
            sources=part.get("from", absent).some_of(self.sources, "action or event"),
            effect=Effect(part.word("else", "effect")) if "else" in part else Effect.DENY,
            approvers=read_approvers(part),
            strike=part.get("strike", absent).flag(),
            alert=part.get("alert", absent).flag(),
            mode=read_mode(part) if "mode" in part else ENFORCED,
            origin=origin,
            origin_sources=sources or Rule.origin_sources,
            within_us=part.duration_us("within") if "within" in part else 0,
        )

    def _origin(
        self, part: Part, inputs: Collection[str], elements: Elements
    ) -> tuple[tuple[str, Expression], ...]:
        kinds = grammar.ORIGIN.read(part["origin"]) if part["origin"] else {}
        given = {kind: node for kind, node in kinds.items() if node}
        if bool(given) == bool(part["require"]):
            problem = (
                "a guard has `require` or `origin`, not both" if given else "`require` is missing"
            )
            part["require"].fail(problem)
        elif part["sources"] and not given:
            part["sources"].key.fail("`sources` goes with `origin`")
        origin = []
        for kind, node in given.items():
            node.shared = part["origin"].shared
            values = self.names.expression(node, inputs, elements)
            if not values.type.names() <= {"string", "list", "dyn", "null_type"}:
                node.fail(f"expected a string or a list of strings, but this is {values.type}")
            origin.append((kind, values))
        return tuple(origin)


def _origin_condition(origin: Iterable[tuple[str, Expression]]) -> Expression:
    text = ", ".join(f"{kind}: {values.text}" for kind, values in origin)
    return standing_for(f"origin({text})", [values for _, values in origin])


def param_fields(key: Node, shape: Shape, inside: Callable[[Shape], Shape]) -> tuple[Field, ...]:
    """Return the fields along a dotted param name, or none if it names an unknown field.

    `inside` gives the element of each kind of container that the name may go through.
    """
    fields = []
    for name in key.text().split("."):
        shape = inside(shape)
        known = shape.fields if isinstance(shape, MessageShape) else {}
        if name not in known:
            hint = "give the action typed `params`" if shape is UNTYPED else suggest(name, known)
            key.fail(f"unknown param `{name}`; {hint}")
            return ()
        fields.append(known[name])
        shape = known[name].shape
    return tuple(fields)
