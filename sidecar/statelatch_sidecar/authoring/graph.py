"""A policy's state machine as a drawing, and its entities as a table."""

import html
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy.model import ADMIN, Action, EntityType, Policy, Rule, Step, Target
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
    rows = [("Field", "Type", "Shared by", "May be written by"), ("---",) * 4]
    for entity in policy.entities.values():
        key = entity.shared_by.text.replace("|", r"\|") if entity.shared_by else ""
        for field in entity.shape.fields.values():
            kind = f"`{_type_name(field.shape, field)}`" + ", secret" * field.secret
            name, writers = f"`{entity.name}.{field.name}`", _writers(policy, entity, field)
            rows.append((name, kind, key and f"`{key}`", writers))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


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
    rules = [f"[{_rule_text(rule)}]" for rule in (*action.needs, *action.guards)]
    return [action.name + " (shadow)" * action.mode.shadows_some, *rules]


def _rule_text(rule: Rule) -> str:
    otherwise = "" if rule.effect is Effect.DENY else f", else {rule.effect}"
    return rule.name + otherwise + ", shadow" * rule.mode.shadows_some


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
    listed = ", ".join(f"`{writer}`" for writer in writers) or "nobody"
    return listed + ", once" * (field.name in entity.once)


def _targets(policy: Policy) -> Iterator[tuple[str, Target]]:
    """Each place that is written, after the action or event that writes it."""
    for name, action in policy.actions.items():
        yield from ((name, write.target) for write in action.writes)
    for name, event in policy.events.items():
        yield from ((name, write.target) for step in event.steps for write in step.writes)
