"""A draft as the text of `policy.yaml`, with its evidence in comments."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from statelatch_sidecar.authoring.learning.actions import Action
from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.learning.facts import Fact, Read, Step
from statelatch_sidecar.authoring.learning.order import Gate
from statelatch_sidecar.authoring.learning.result_types import ResultTypes
from statelatch_sidecar.authoring.learning.rules import Rule
from statelatch_sidecar.authoring.learning.words import ENTITY
from statelatch_sidecar.authoring.scaffold.actions import PACKAGE
from statelatch_sidecar.authoring.scaffold.names import comment
from statelatch_sidecar.authoring.scaffold.project import PROTO, SHADOW, heading
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.policy.problems import listing

SUGGESTED = "#? "
_WIDTH = 100
_ONLY_STATE = "open"
_FOUND_NOTHING = 'result_text == "null"'
# Any text fits the type of a bare id, so a sentence or an error body would be taken for one.
_RETURNS_AN_ID = {
    "name": "returns_an_id",
    "require": r"result.matches(r'^[^\s{\[]+$')",
    "message": "The answer is not one word, so it is no id.",
}


class PolicyWriter:
    """Writes the policy, and holds the types that it needs."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._facts: list[Fact] = list(dict.fromkeys(f for r in draft.rules for f in r.facts))
        flags = draft.gate.flags if draft.gate else {}
        reads = [read for rule in draft.rules for read in rule.reads]
        reads += [Read(action, (flag,)) for action, flag in flags.items()]
        self.types = ResultTypes(draft.actions, self._facts, reads, draft.messages)
        # A let that has two meanings is written on each action.
        self._lets: dict[str, str] = {}
        self._own_lets: dict[str, dict[str, str]] = {}
        meanings = {pair for rule in draft.rules for pair in rule.lets.items()}
        for rule in draft.rules:
            for name, text in rule.lets.items():
                if sum(other == name for other, _ in meanings) == 1:
                    self._lets[name] = text
                else:
                    for action in rule.uses:
                        self._own_lets.setdefault(action, {})[name] = text

    def text(self, name: str) -> str:
        entities = {ENTITY: {"type": f"{PACKAGE}.{self.types.entity}"}}
        sections = [
            heading(name) + yaml_text({"protos": [PROTO]}, compact=True).removesuffix("\n"),
            self._introduction(),
            SHADOW + "mode: shadow",
            _lines({"entities": entities}) if self._facts else [],
            self._states(),
            self._failures(),
            self._let(),
            *(self._section(section) for section in ("needs", "guards", "counters")),
            self._actions(),
            self._gaps(),
        ]
        texts = (each if isinstance(each, str) else "\n".join(each) for each in sections)
        return "\n\n".join(filter(None, texts)) + "\n"

    def _introduction(self) -> list[str]:
        draft = self._draft
        return _comment(
            f"Drafted by `statelatch learn` from {len(draft.calls):,} calls in "
            f"{draft.conversations:,} conversations. Each rule is what the agent did, which may "
            "not be what it must do, so read them all. A line that starts with "
            f"`{SUGGESTED.strip()}` is a suggestion: remove that mark to take it. Take each right "
            "`lookup` before you enforce, or that tool's errors may hold the session."
        )

    def _states(self) -> list[str]:
        names, gate = list(self._draft.actions), self._draft.gate
        if not (gate and gate.has_states):
            return _lines({"initial": _ONLY_STATE, "states": {_ONLY_STATE: {"actions": names}}})
        before, after = gate.states
        why = f"These follow {listing(gate.openers, 'or')}. {gate.evidence}"
        return [
            *_lines({"initial": before, "anytime": [n for n in names if n not in gate.behind]}),
            "states:",
            f"  {before}:",
            *_comment(why, 2),
            *_lines({after: {"actions": list(gate.behind)}}, 2),
        ]

    def _failures(self) -> list[str]:
        signs = self._draft.signs
        if not signs.expression:
            return []
        failed = sum(call.failed and signs.shows_in(call.text) for call in self._draft.calls)
        why = (
            f"The tools reported {count(failed, 'failure')} in this way. "
            "Such an answer must mean that nothing was done."
        )
        return [*_comment(why), *_lines({"failed_when": signs.expression})]

    def _let(self) -> list[str]:
        return _lines({"let": self._lets}) if self._lets else []

    def _section(self, section: str) -> list[str]:
        rules = [_rule(rule) for rule in self._draft.rules if rule.section == section]
        suggested = []
        for each in (each for each in self._draft.suggestions if each.section == section):
            keys = {"actions": each.actions, **each.keys}
            entry = {each.name: keys} if section == "counters" else [{"name": each.name, **keys}]
            lines = [f"  {SUGGESTED}{line}" for line in _lines(entry)]
            suggested.append([*_comment(each.reason, 2), *lines])
        if not (rules or suggested):
            return []
        head = f"{section}:" if rules else f"{SUGGESTED}{section}:"
        return [head, *_spaced([*rules, *suggested])]

    def _actions(self) -> list[str]:
        return ["actions:", *_spaced([self._action(a) for a in self._draft.actions.values()])]

    def _action(self, action: Action) -> list[str]:
        name, gate = action.name, self._draft.gate
        keys = {k: v for k, v in self._draft.imported[name].items() if k != "tags"}
        if name in self.types.typed:
            keys["result"] = self.types.of_action[name]
            keys |= {"result_format": "yaml"} if action.is_yaml else {}
        # After a write, null may well mean success.
        finds = action.looks_like_lookup or (gate and name in gate.openers)
        refuses_null = action.is_nullable and name in self.types.typed
        if finds and (refuses_null or action.has_failed_with_null):
            signs = [_FOUND_NOTHING, self._draft.signs.expression]
            keys["failed_when"] = " || ".join(filter(None, signs))
        keys |= {"let": self._own_lets[name]} if name in self._own_lets else {}
        steps = _joined(step for fact in self._facts for step in fact.steps.get(name, ()))
        if steps and name not in self.types.typed:
            keys["postconditions"] = [_RETURNS_AN_ID]
        if gate and name in gate.openers:
            steps = self._opening_steps(gate, action, steps)
        keys |= {"on_success": steps} if steps else {}
        lines = _lines({name: keys}, 2)
        if action.is_suggested_lookup:
            lines.insert(1, f"    {SUGGESTED}lookup: true")
        remarks = []
        if name in self._draft.unlisted:
            remarks.append("It was called, but is not in the tool list.")
        if action.unsigned:
            amounts = listing(action.unsigned, "or")
            remarks.append(
                f"{PROTO} refuses a negative {amounts}, as no call that succeeded had one."
            )
        return _comment(" ".join(remarks), 2) + lines

    def _opening_steps(self, gate: Gate, action: Action, steps: list[Step]) -> list[Step]:
        """An opener's steps and the one that opens the gate, all under its flag if it has one."""
        if gate.fact is None:
            steps = [*steps, {"goto": gate.states[1]}]
        elif gate.fact in self._facts:
            steps = [*steps, {"set": {gate.fact.cel: True}}]
        if flag := gate.flags.get(action.name):
            return [_only_when(f"result.{action.result.names[flag]}", step) for step in steps]
        return steps

    def _gaps(self) -> list[str]:
        names = [action.name for action in self._draft.unguarded()]
        found = f"No need or guard was found for {listing(names, 'or', limit=len(names))}."
        found += " Give each a rule, such as the one suggested, or `lookup: true` if it only reads."
        return _comment(found) if names else []


def _only_when(condition: str, step: Step) -> Step:
    own = {key: value for key, value in step.items() if key != "when"}
    return {"when": " && ".join(filter(None, [condition, step.get("when")]))} | own


def _joined(steps: Iterable[Step]) -> list[Step]:
    """The steps, with one for all that loop over the same ids."""
    joined: list[Step] = []
    for step in steps:
        loop = step.get("for_each")
        if same := next((each for each in joined if loop and each.get("for_each") == loop), None):
            same["set"] = same["set"] | step["set"]
        else:
            joined.append(dict(step))
    return joined


def _rule(rule: Rule) -> list[str]:
    entry = {"name": rule.name, "actions": list(rule.uses), **rule.keys}
    return [*_comment(str(rule.evidence), 2), *_lines([entry], 2)]


def _comment(text: str, indent: int = 0) -> list[str]:
    return comment(text, " " * indent + "# ")


def _spaced(entries: Sequence[list[str]]) -> list[str]:
    return [line for entry in entries for line in ["", *entry]][1:]


def _lines(value: Any, indent: int = 0) -> list[str]:
    """YAML as a person lays it out: a short list of names on one line, and all else in blocks."""
    return [" " * indent + line for line in _laid_out(value, _WIDTH - indent)]


def _laid_out(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, dict | list) and not value:
        yield json.dumps(value)
    elif isinstance(value, list):
        for element in value:
            first, *rest = _laid_out(element, width - 2)
            yield from [f"- {first}", *(f"  {line}" for line in rest)]
    elif not isinstance(value, dict):
        yield _scalar(value)
    else:
        for key, member in value.items():
            start = f"{_scalar(key)}:"
            if key == "description" and _is_foldable(member) and len(start + member) >= width:
                lines = textwrap.wrap(
                    member, width - 2, break_long_words=False, break_on_hyphens=False
                )
                yield from [f"{start} >-", *(f"  {line}" for line in lines)]
            elif not isinstance(member, dict | list):
                yield f"{start} {_scalar(member)}"
            elif _fits_a_line(key, member, width - len(start)):
                yield f"{start} {yaml_text(member, compact=True).strip()}"
            else:
                yield from [start, *(f"  {line}" for line in _laid_out(member, width - 2))]


def _is_foldable(value: Any) -> bool:
    """Whether the value is text that a folded block gives back exactly."""
    return isinstance(value, str) and value.isprintable() and value == " ".join(value.split())


def _fits_a_line(key: str, value: dict[str, Any] | list[Any], width: int) -> bool:
    is_flat = isinstance(value, list) and all(isinstance(each, str) for each in value)
    is_short = is_flat or key in ("for_each", "origin")
    return not value or (is_short and len(json.dumps(value)) < width)


@lru_cache(maxsize=1024, typed=True)
def _scalar(value: Any) -> str:
    return yaml_text([value]).strip().removeprefix("- ")
