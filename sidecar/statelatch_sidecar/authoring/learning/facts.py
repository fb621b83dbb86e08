"""The fields of the entity `seen`, and the steps that write them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from statelatch_sidecar.authoring.learning.actions import Param, as_text
from statelatch_sidecar.authoring.learning.memory import Memory, Records, Source
from statelatch_sidecar.authoring.learning.structure import (
    EACH,
    KEYS,
    Kind,
    Path,
    Structure,
    expression,
    is_plural,
    last_name,
)
from statelatch_sidecar.authoring.learning.words import (
    ENTITY,
    LONGEST_NAME,
    SHOWN,
    noun_of,
    object_of,
    plural,
    says_id,
    shared_stem,
    singular,
    snake,
    spoken,
)
from statelatch_sidecar.authoring.scaffold.names import unused
from statelatch_sidecar.policy.problems import listing

# A step as the policy has it.
Step = dict[str, Any]


class Read(NamedTuple):
    """A part of an action's result that a rule or a step uses, so that its type must declare it."""

    action: str
    path: Path


@dataclass(eq=False)
class Fact:
    """A field of `seen`: a map by id of objects or of `true`, or else a single id or flag."""

    name: str
    comment: str
    # By action, the steps that write it.
    steps: dict[str, list[Step]] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)
    # For a map of objects: what one is called, and their structure.
    noun: str = ""
    element: Structure | None = None
    # The Protobuf type of a fact that is no map.
    scalar_type: str = ""

    @property
    def cel(self) -> str:
        return f"{ENTITY}.{self.name}"


class Facts:
    """Makes each fact once, however many rules read it."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._actions = memory, memory.actions
        self._made: dict[object, Fact] = {}

    def of_records(self, records: Records) -> Fact:
        if records not in self._made:
            comment = f"Each {spoken(records.noun)} as it was last shown, by its id."
            fact = self._new(records, plural(records.noun), comment)
            fact.noun, fact.element = records.noun, records.structure
            for action, param in records.writers.items():
                source = Source(action, (records.key_field,))
                key = param.cel(as_text(param.kind)) if param else self._ids(fact, source)
                fact.steps[action] = [{"set": {f"{fact.cel}[{key}]": "result"}}]
        return self._made[records]

    def of_entries(self, sources: tuple[Source, ...]) -> Fact:
        """The objects that ids name in one list or map. The sources differ only in their action."""
        if sources not in self._made:
            (action, path), holder = sources[0], sources[0].holder
            assert holder
            result = self._actions[action].result
            noun = singular(snake(last_name(holder))) if last_name(holder) else ""
            noun = noun or noun_of(last_name(path)) or object_of(action)
            comment = f"Each {spoken(noun)} as it was last shown, by its id."
            fact = self._new(sources, plural(noun), comment)
            fact.noun, fact.element = noun, result.at(holder)
            collection = expression("result", result, holder[:-1])
            assert fact.element
            if holder[-1] == EACH:
                name, cast = SHOWN, as_text(fact.element.parts[path[-1]].kind)
                key, value = expression(name, fact.element, path[-1:], cast), name
            else:
                name, key, value = "id", "id", f"{collection}[id]"
            for source in sources:
                step = {"for_each": {name: collection}, "set": {f"{fact.cel}[{key}]": value}}
                fact.steps[source.action] = [step]
                fact.reads.append(Read(*source))
            for source in self._memory.renewals(sources[0]):
                written = f"{fact.cel}[{self._ids(fact, source)}]"
                fact.steps[source.action] = [{"set": {written: "result"}}]
        return self._made[sources]

    def of_ids(self, param: Param, sources: tuple[Source, ...]) -> Fact:
        if (key := frozenset(sources)) not in self._made:
            noun = f"{param.noun}_id" if says_id(param.name) else param.noun
            fact = self._new(key, plural(noun), f"Each {spoken(noun)} that a result has shown.")
            for source in sources:
                ids = self._ids(fact, source)
                step = {"for_each": {"id": ids}} if is_plural(source.path) else {}
                written = {f"{fact.cel}[{'id' if step else ids}]": True}
                fact.steps.setdefault(source.action, []).append(step | {"set": written})
        return self._made[key]

    def of_first_id(self, noun: str, sources: tuple[Source, ...]) -> Fact:
        if (key := ("first", sources)) not in self._made:
            comment = f"The one {spoken(noun)} of the conversation: the first found."
            fact = self._new(key, f"{noun}_id", comment)
            fact.scalar_type = "string"
            for source in sources:
                step = {"when": f'{fact.cel} == ""', "set": {fact.cel: self._ids(fact, source)}}
                fact.steps[source.action] = [step]
        return self._made[key]

    def of_success(self, actions: tuple[str, ...]) -> Fact:
        """A flag with no steps of its own. It is set where a `goto` would otherwise stand."""
        comment = f"Whether {listing(actions, 'or')} has succeeded."
        fact = self._new(actions, f"{shared_stem(actions)[:LONGEST_NAME]}_done", comment)
        fact.scalar_type = "bool"
        return fact

    def _new(self, key: object, name: str, comment: str) -> Fact:
        taken = [fact.name for fact in self._made.values()]
        self._made[key] = Fact(unused(name, taken), comment)
        return self._made[key]

    def _ids(self, fact: Fact, source: Source) -> str:
        """CEL for the id at a source, or for what a `for_each` takes its ids from."""
        result, path = self._actions[source.action].result, source.path
        if not path:
            return "result"
        fact.reads.append(Read(*source))
        if path[-1] == KEYS and not is_plural(path[:-1]):
            return expression("result", result, path[:-1])
        leaf = result.at(path)
        return expression("result", result, path, as_text(leaf.kind if leaf else Kind.STRING))
