"""Loading actions and events."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.defaults import Default
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import load_template
from statelatch_sidecar.policy.loader.backends import BindingLoader
from statelatch_sidecar.policy.loader.counters import load_counter
from statelatch_sidecar.policy.loader.prompting import is_high_risk, load_examples, load_phrases
from statelatch_sidecar.policy.loader.rules import (
    RuleLoader,
    RuleText,
    param_fields,
    read_mode,
    read_rules,
)
from statelatch_sidecar.policy.loader.steps import StepLoader, secret_inputs
from statelatch_sidecar.policy.model import Action, Backend, EntityType, Event, Mode, Rule, Step
from statelatch_sidecar.policy.shapes import Shape, UnknownFields, Validation, leaf_of
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Section

# The inputs that are known at each point in an action's life.
_PROPOSED = ("params", "proposal", "now")
_REPORTED = (*_PROPOSED, "result_text")
_SUCCEEDED = (*_REPORTED, "result", "stale")
_FAILED = (*_PROPOSED, "error")


@dataclass(frozen=True)
class ActionLoader:
    """Loads each action and event, given what the rest of the policy declares."""

    names: Namespace
    entities: Mapping[str, EntityType | None]
    backends: Mapping[str, Backend]
    states: Collection[str]
    # The actions and events that `from` may name.
    sources: Collection[str]
    # The rules of the whole policy.
    needs: list[RuleText]
    guards: list[RuleText]
    counters: Mapping[str, RuleText]
    tags: Collection[str]
    labels: Collection[str]
    failed_when: Node
    mode: Mode

    def action(self, name: str, node: Node) -> Action:
        part = grammar.ACTION.read(node)
        types = self.names.compiler.types
        params, result = types.arguments(part["params"]), types.result(part["result"])
        lookup, tags = part["lookup"].flag(), part["tags"].some_of(self.tags, "tag")
        timeout_us = part.duration_us("timeout")
        binder = BindingLoader(part, types, self.entities, params, lookup)
        binding = binder.binding(self.backends, timeout_us)
        result = binder.result(binding, result)
        secret = part["secret"].some_of(grammar.SECRET_PARTS, "part")
        # A tool's own words may repeat what it was sent.
        has_secrets = params.secrets or result.secrets or (binding and binding.reads_secrets)
        names = self.names.nested(
            name,
            secret=(*secret, "result_text", "error") if secret or has_secrets else (),
            params=params.cel_type,
            proposal=types.built_in("Proposal").cel_type,
            result=result.cel_type,
            result_text=cel_types.STRING,
            stale=cel_types.BOOL,
            error=cel_types.STRING,
        )
        names.has_nulls = part.word("nulls", "choice") == "keep"
        own_lets = [names.let(let) for let in names.add_lets(part["let"])]
        rules = RuleLoader(names, self.sources)
        steps = StepLoader(names, self.entities, self.states)

        def conditions(key: str, section: Section, policy_wide: list[RuleText]) -> tuple[Rule, ...]:
            shared = [text for text in policy_wide if text.applies_to(name, tags)]
            return rules.rules(shared + read_rules(part[key], section), _PROPOSED)

        if lookup and part["reserve"]:
            part["reserve"].key.fail("a lookup cannot `reserve`; remove this, or `lookup: true`")
        reserve = steps.reservations(part["reserve"], _PROPOSED)
        failure_test = part["failed_when"] or self.failed_when
        failed_when = names.condition(failure_test, _REPORTED) if failure_test else None
        postconditions = rules.rules(
            read_rules(part["postconditions"], grammar.POSTCONDITION), _SUCCEEDED
        )
        on_success = steps.steps(part["on_success"], _SUCCEEDED, may_move=not lookup)
        on_failure = steps.steps(part["on_failure"], _FAILED, may_move=not lookup)
        trusts = tuple(names.expression(item, _SUCCEEDED) for item in part["trusts"].items())
        after_success = _expressions(postconditions, on_success)
        settling = [*after_success, *_expressions((), on_failure), *trusts]
        after_grant = [failed_when, *settling] if failed_when else settling
        return Action(
            name=name,
            description=part["description"].text().strip()
            or types.protos.comment(params.cel_type.name),
            summary=load_template(part["summary"], names, _PROPOSED),
            lookup=lookup,
            mode=read_mode(part, self.mode),
            params=params,
            unknown_fields=cast(UnknownFields, part.word("unknown_fields", "choice")),
            keep_nulls=names.has_nulls,
            defaults=_defaults(part["defaults"], params),
            examples=load_examples(part["examples"], params, types),
            phrases=load_phrases(part["phrases"]),
            high_risk=is_high_risk(part["high_risk"], params),
            result=result,
            timeout_us=timeout_us,
            binding=binding,
            lets=_known_at_proposal({v.name: v.let for v in own_lets if v.let}),
            choices=rules.choices(part["choices"], params),
            needs=conditions("needs", grammar.NEED, self.needs),
            guards=conditions("guards", grammar.GUARD, self.guards),
            reserve=reserve,
            failed_when=failed_when,
            postconditions=postconditions,
            on_success=on_success,
            on_failure=on_failure,
            settles_on=frozenset().union(*(used.inputs for used in settling)),
            needs_result=any(used.uses_result for used in after_success),
            kept_lets=_known_at_proposal(
                {n: let for used in after_grant for n, let in used.lets.items()}
            ),
            secret_inputs=secret_inputs(on_success + on_failure, reserve).union(secret),
            has_secret_result="result" in secret,
            tags=tags,
            labels=self._labels(part["labels"], names),
            trusts=trusts,
            counters=tuple(
                load_counter(counter, text, names, _PROPOSED)
                for counter, text in self.counters.items()
                if text.applies_to(name, tags)
            ),
            result_format=part.word("result_format", "format"),
        )

    def _labels(self, node: Node, names: Namespace) -> dict[str, Expression | None]:
        if not node.is_mapping:
            return dict.fromkeys(node.some_of(self.labels, "label"))
        return {
            condition.key.one_of(self.labels, "label"): names.condition(condition, _PROPOSED)
            for condition in node.mapping().values()
        }

    def event(self, name: str, node: Node) -> Event:
        types = self.names.compiler.types
        if name == USER_MESSAGE:
            part = grammar.BUILT_IN_EVENT.read(node)
            data: Shape = types.built_in("UserMessage")
            states = None
        else:
            part = grammar.EVENT.read(node)
            data = types.arguments(part["data"])
            states = part["states"].some_of(self.states, "state") if part["states"] else None
        names = self.names.nested(name, data=data.cel_type)
        for let in names.add_lets(part["let"]):
            names.let(let)
        loader = StepLoader(names, self.entities, self.states)
        steps = loader.steps(part["steps"], ("data", "now"), may_move=True)
        description = part["description"].text().strip()
        shown = name == USER_MESSAGE and part["show_to_reviewers"].flag()
        return Event(name, description, data, states, steps, secret_inputs(steps), shown)


def _defaults(node: Node, params: Shape) -> tuple[Default, ...]:
    """Load an action's defaults, with an object's own before those of its fields."""
    defaults = []
    for name, member in node.mapping().items():
        if path := param_fields(member.key, params, leaf_of):
            validation = Validation("default", partial=True)
            defaults.append(Default(path, path[-1].shape.read(member.value(), name, validation)))
            for finding in validation.findings:
                member.fail(f"this default does not fit: {finding.message}")
    return tuple(sorted(defaults, key=lambda default: len(default.path)))


def _known_at_proposal(lets: Mapping[str, Expression]) -> dict[str, Expression]:
    """Return the lets that need no result, and so can be computed when an action is proposed."""
    return {name: let for name, let in sorted(lets.items()) if let.inputs <= set(_PROPOSED)}


def _expressions(rules: Iterable[Rule], steps: Iterable[Step]) -> list[Expression]:
    """Return every expression of some rules and steps, with those in their messages."""
    found = [expression for step in steps for expression in step.expressions]
    for rule in rules:
        found += rule.conditions
        found += rule.message.expressions if rule.message else ()
    return found
