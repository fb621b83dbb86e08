"""Protobuf types for the results that a draft reads, and for its entity.

A field that is declared refuses a value of another type, so a message declares only what a rule or
a step uses. Its other scalars stand in comments, ready for the next rule.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from statelatch_sidecar.authoring.learning.actions import Action
from statelatch_sidecar.authoring.learning.evidence import FEWEST_FOR_HABITS
from statelatch_sidecar.authoring.learning.facts import Fact, Read
from statelatch_sidecar.authoring.learning.structure import (
    EACH,
    KEYS,
    SCALARS,
    VALUES,
    Kind,
    Structure,
)
from statelatch_sidecar.authoring.learning.words import (
    element_noun,
    object_of,
    says_id,
    singular,
    snake,
)
from statelatch_sidecar.authoring.scaffold import names
from statelatch_sidecar.authoring.scaffold.actions import PACKAGE
from statelatch_sidecar.policy.inputs import ERROR_FLAGS

_VALUE = "google.protobuf.Value"
_TYPES = {Kind.STRING: "string", Kind.NUMBER: "double", Kind.BOOLEAN: "bool"}
_IN_A_POLICY = {"int64": "int", _VALUE: "json"}


class ResultTypes:
    """The messages for the parts of results that are read."""

    def __init__(
        self,
        actions: Mapping[str, Action],
        facts: Sequence[Fact],
        reads: Iterable[Read],
        taken: Collection[str],
    ) -> None:
        self._taken = set(taken)
        self._nouns = {fact.element: fact.noun for fact in facts if fact.element}
        self._used: dict[Structure, set[str]] = {}
        self._names: dict[Structure, str] = {}
        self.messages: list[str] = []
        typed = {name for fact in facts for name in fact.steps}
        for action, path in [*reads, *(read for fact in facts for read in fact.reads)]:
            typed.add(action)
            structure = actions[action].result
            for step in path if path[-1:] != (KEYS,) else path[:-1]:
                self._used.setdefault(structure, set()).add(step)
                structure = structure.parts[step]
        # By action, the structure of its result, if that is not read as text.
        self.typed = {
            name: action.result
            for name, action in actions.items()
            if name in typed and action.result.kind not in SCALARS
        }
        for name, structure in self.typed.items():
            if structure.kind is Kind.OBJECT:
                self._declare_for_good_results(structure, actions[name])
        self.entity = self._unused("Seen")
        self.of_action = {name: self._outermost(s, name) for name, s in self.typed.items()}
        self.entity_text = self._entity_text(facts) if facts else ""

    def _declare_for_good_results(self, structure: Structure, action: Action) -> None:
        """Declare the few more fields without which a good result would pass for an error body."""
        used, parts = self._used.setdefault(structure, set()), structure.parts
        constant = structure.constant_fields or list(parts)
        if used.isdisjoint(constant):
            known = [key for key in structure.known_fields if key in constant]
            # An error often has a text such as a status, but seldom an id.
            best = sorted(known, key=lambda key: not says_id(key))[:1]
            used.update(best or structure.known_fields)
        used.update(
            key
            for key in ERROR_FLAGS & parts.keys()
            if any(call.result.get(key) for call in action.successes if call.result)
        )

    def _outermost(self, structure: Structure, action: str) -> str:
        if structure.kind is Kind.LIST:
            return f"list<{self._outermost(structure.parts[EACH], action)}>"
        if structure.kind is Kind.MAP:
            return "json"
        name = self._type(structure, object_of(action))
        return f"{PACKAGE}.{name}" if name in self._taken else _IN_A_POLICY.get(name, name)

    def _type(self, structure: Structure, name: str) -> str:
        """The type of one value. The next of a few whole numbers may have a fraction."""
        if structure.kind is Kind.OBJECT:
            return self._message(structure, singular(snake(name)))
        if structure.kind is Kind.INTEGER:
            return "int64" if says_id(name) or structure.count >= FEWEST_FOR_HABITS else "double"
        return _TYPES.get(structure.kind, _VALUE)

    def _field_type(self, structure: Structure, name: str) -> str:
        if structure.kind is Kind.LIST:
            element = structure.parts[EACH]
            is_entry = element.kind is Kind.OBJECT and not element_noun(name)
            return f"repeated {self._type(element, f'{name}_entry' if is_entry else name)}"
        if structure.kind is Kind.MAP:
            values = structure.parts[VALUES]
            is_read = values in self._nouns or VALUES in self._used.get(structure, ())
            return f"map<string, {self._type(values, name) if is_read else _VALUE}>"
        return f"optional {self._type(structure, name)}"

    def _message(self, structure: Structure, noun: str) -> str:
        if structure in self._names:
            return self._names[structure]
        name = self._names[structure] = self._unused(self._nouns.get(structure, noun))
        place, used = len(self.messages), self._used.get(structure, set())
        self.messages.append("")
        unused = (key for key in structure.known_fields if key not in used)
        spare = [key for key in unused if structure.parts[key].kind in SCALARS]
        lines = []
        for number, key in enumerate([*(k for k in structure.parts if k in used), *spare], 1):
            field = structure.names[key]
            option = f" [json_name = {names.quoted(key)}]" if field != key else ""
            line = f"{self._field_type(structure.parts[key], key)} {field} = {number}{option};"
            lines.append(f"  {line}" if key in used else f"  // {line}")
        self.messages[place] = "\n".join([f"message {name} {{", *lines, "}"])
        return name

    def _entity_text(self, facts: Sequence[Fact]) -> str:
        lines = []
        for number, fact in enumerate(facts, 1):
            value = self._message(fact.element, fact.noun) if fact.element else "bool"
            kind = fact.scalar_type or f"map<string, {value}>"
            lines += [*names.comment(fact.comment, "  // "), f"  {kind} {fact.name} = {number};"]
        head = "// What the tools have shown in this conversation."
        return "\n".join([head, f"message {self.entity} {{", *lines, "}"])

    def _unused(self, noun: str) -> str:
        name = names.message_name(noun, self._taken)
        self._taken.add(name)
        return name
