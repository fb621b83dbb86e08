"""A policy's state machine as a drawing, and its entities, tags, labels and counters as tables."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from statelatch_sidecar.domain.approvals import ANY_REVIEWER
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import (
    ADMIN,
    Action,
    Counter,
    EntityType,
    Policy,
    Rule,
    Step,
    Target,
)
from statelatch_sidecar.policy.shapes import Field, ListShape, MapShape, Shape


class Arrow(NamedTuple):
    """A transition between two states, with the lines of its label."""

    start: str
    end: str
    lines: tuple[str, ...]
    is_event: bool


def mermaid(policy: Policy) -> str:
    """The state machine as a Mermaid flowchart."""
    # A name may hold a dot or be a word of Mermaid's own, so it appears only as a label.
    ids = {state: f"s{number}" for number, state in enumerate(policy.states)}
    lines = ["flowchart TD", f"  start(( )) --> {ids[policy.initial]}"]
    for name, state in policy.states.items():
        label = _mermaid_text(_state_lines(policy, name))
        lines.append(f"  {ids[name]}([{label}])" if state.final else f"  {ids[name]}[{label}]")
    for start, end, label_lines, is_event in arrows(policy):
        arrow = "-.->" if is_event else "-->"
        lines.append(f"  {ids[start]} {arrow}|{_mermaid_text(label_lines)}| {ids[end]}")
    if shared := _everywhere(policy):
        lines.append(f"  everywhere[/{_mermaid_text(shared)}/]")
    return "\n".join(lines)


def dot(policy: Policy) -> str:
    """The state machine in Graphviz's DOT language."""
    lines = [f"digraph {_dot_text([policy.name])} {{", "  node [shape=box, style=rounded];"]
    lines += ['  "(start)" [shape=point];', f'  "(start)" -> "{policy.initial}";']
    for name, state in policy.states.items():
        border = ", peripheries=2" * state.final
        lines.append(f'  "{name}" [label={_dot_text(_state_lines(policy, name))}{border}];')
    for start, end, label_lines, is_event in arrows(policy):
        style = ", style=dashed" * is_event
        lines.append(f'  "{start}" -> "{end}" [label={_dot_text(label_lines)}{style}];')
    if shared := _everywhere(policy):
        lines.append(f'  "(everywhere)" [shape=note, style="", label={_dot_text(shared)}];')
    return "\n".join([*lines, "}"])


def entity_table(policy: Policy) -> str:
    """A Markdown table of each entity's fields, and who may write them."""
    rows = []
    for entity in policy.entities.values():
        for field in entity.shape.fields.values():
            kind = f"`{_type_name(field.shape, field)}`" + ", secret" * field.secret
            name, writers = f"`{entity.name}.{field.name}`", _writers(policy, entity, field)
            rows.append((name, kind, _code(entity.shared_by), writers))
    return _table(("Field", "Type", "Shared by", "May be written by"), rows)


def tables(policy: Policy) -> Iterator[str]:
    """A Markdown table for each of entities, tags, labels and counters that the policy has."""
    actions = policy.actions.values()
    if policy.entities:
        yield entity_table(policy)
    if tags := [
        (f"`{tag}`", _prose(meaning), _names(a.name for a in actions if tag in a.tags))
        for tag, meaning in policy.tags.items()
    ]:
        yield _table(("Tag", "Meaning", "Actions"), tags)
    if labels := [
        (f"`{label}`", _prose(meaning), _names(a.name for a in actions if label in a.labels))
        for label, meaning in policy.labels.items()
    ]:
        yield _table(("Label", "Meaning", "Brought by"), labels)
    counted: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for action in actions:
        for counter in action.counters:
            counted[_counter_cells(counter)].append(action.name)
    if counters := [(*cells, _names(names)) for cells, names in counted.items()]:
        yield _table(("Counter", "Limit", "For each", "When", "Actions"), counters)


def _counter_cells(counter: Counter) -> tuple[str, ...]:
    rule, what = counter.rule, f"of {_code(counter.amount)}" if counter.amount else "grants"
    limit = f"{_code(counter.limit)} {what} {counter.period}"
    return f"`{rule.name}`", limit + _otherwise(rule), _code(counter.key), _code(rule.when)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (headings, ("---",) * len(headings), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _code(expression: Expression | None) -> str:
    """An expression as code in a table's cell, between more backticks than it has in a row."""
    if expression is None:
        return ""
    text = " ".join(expression.text.split()).replace("|", r"\|")
    fence = "`" + max(re.findall("`+", text), default="")
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"


def _prose(text: str) -> str:
    return re.sub(r"[\\|<&`*_\[]", r"\\\g<0>", " ".join(text.split()))


def arrows(policy: Policy) -> Iterator[Arrow]:
    """An arrow for each `goto`, from each state in which its step can run."""
    for name, state in policy.states.items():
        for action in map(policy.actions.__getitem__, state.actions):
            yield from _gotos(name, action.on_success, _action_lines(action), is_event=False)
            yield from _gotos(name, action.on_failure, [f"{action.name} fails"], is_event=False)
        for event in () if state.final else policy.events.values():
            if event.states is None or name in event.states:
                yield from _gotos(name, event.steps, [f"event {event.name}"], is_event=True)


def _gotos(
    start: str, steps: Iterable[Step], lines: list[str], *, is_event: bool
) -> Iterator[Arrow]:
    for step in (step for step in steps if step.goto):
        when = [f"when {step.when.text}"] if step.when else []
        yield Arrow(start, step.goto, (*lines, *when), is_event)


def _action_lines(action: Action) -> list[str]:
    return [
        action.name + " (shadow)" * action.mode.shadows_some,
        *(f"#{tag}" for tag in action.tags),
        *(f"+{label}{'?' if when else ''}" for label, when in action.labels.items()),
        *(f"[{rule.name}{_otherwise(rule)}]" for rule in (*action.needs, *action.guards)),
        *(f"[{c.rule.name}: {c.rule.require.text}{_otherwise(c.rule)}]" for c in action.counters),
    ]


def _otherwise(rule: Rule) -> str:
    otherwise = "" if rule.effect is Effect.DENY else f", else {rule.effect}"
    if rule.approvers != ANY_REVIEWER:
        otherwise += f" by {rule.approvers.describe()}".replace("`", "")
    return otherwise + ", shadow" * rule.mode.shadows_some


def _state_lines(policy: Policy, name: str) -> list[str]:
    """The state's name, then the actions that keep a session in that state."""
    common = _staying_everywhere(policy)
    own = (policy.actions[a] for a in policy.states[name].actions if a not in common)
    lines = [name + " (exit)" * (name in policy.exits)]
    return lines + [f"· {' '.join(_action_lines(action))}" for action in own if _stays(action)]


def _everywhere(policy: Policy) -> list[str]:
    actions = [
        f"· {' '.join(_action_lines(policy.actions[a]))}" for a in _staying_everywhere(policy)
    ]
    return ["in every state", *actions] if actions else []


def _staying_everywhere(policy: Policy) -> list[str]:
    open_states = [set(state.actions) for state in policy.states.values() if not state.final]
    common = set.intersection(*open_states) if len(open_states) > 1 else set()
    return [name for name, action in policy.actions.items() if name in common and _stays(action)]


def _stays(action: Action) -> bool:
    return not any(step.goto for step in action.on_success)


def _mermaid_text(lines: Iterable[str]) -> str:
    def escaped(line: str) -> str:
        return "".join(f"#{ord(c)};" if c in '"#<>&|`%\\' else c for c in line)

    return f'"{"<br>".join(map(escaped, lines))}"'


def _dot_text(lines: Iterable[str]) -> str:
    escaped = (
        html.escape(line, quote=False).replace("\\", "\\\\").replace('"', r"\"") for line in lines
    )
    return '"' + r"\n".join(escaped) + '"'


def _type_name(shape: Shape, field: Field) -> str:
    if isinstance(shape, MapShape):
        return f"map<{shape.key.cel_type}, {shape.element.cel_type}>"
    enum = field.descriptor.enum_type
    if isinstance(shape, ListShape):
        return f"list<{_type_name(shape.element, field)}>"
    return str(enum.full_name if enum else shape.cel_type)


def _writers(policy: Policy, entity: EntityType, field: Field) -> str:
    """The field's `writers`. Without that rule, an admin and whatever has a step to write it."""
    writers = entity.writers.get(field.name)
    if writers is None:
        found = (
            name
            for name, target in _targets(policy)
            if target.entity.name == entity.name and target.parts[:1] in ((), (field,))
        )
        writers = (*dict.fromkeys(found), ADMIN)
    listed = _names(writers) or "nobody"
    return listed + ", once" * (field.name in entity.once)


def _targets(policy: Policy) -> Iterator[tuple[str, Target]]:
    """Each place that is written, after the action or event that writes it."""
    for name, action in policy.actions.items():
        yield from ((name, write.target) for write in action.writes)
    for name, event in policy.events.items():
        yield from ((name, write.target) for step in event.steps for write in step.writes)
