"""Referents: the remembered objects that ids in params name. A guard can test their fields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from statelatch_sidecar.authoring.learning.actions import Param
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import Evidence
from statelatch_sidecar.authoring.learning.examples import Example, Setting, made_up_id
from statelatch_sidecar.authoring.learning.facts import Fact, Facts, Read
from statelatch_sidecar.authoring.learning.memory import Memory, Records, Source, entries
from statelatch_sidecar.authoring.learning.rules import Rule, Use, over_ids
from statelatch_sidecar.authoring.learning.words import spoken, variable


class Referent(ABC):
    """The object in a fact that each id of a param names."""

    def __init__(
        self,
        memory: Memory,
        param: Param,
        fact: Fact,
        place: Read,
        example_id: str | int,
        *,
        is_needed: bool = True,
    ) -> None:
        """With `is_needed`, a need makes sure that the fact has the object."""
        assert fact.element
        self.param, self.fact, self.noun, self.structure = param, fact, fact.noun, fact.element
        self.example_id = example_id
        self._memory, self._place, self._is_needed = memory, place, is_needed
        self._keys, self._id = over_ids(param)
        # How a message begins that is about the object, and the object's name in CEL.
        self.subject = f"{spoken(self.noun).capitalize()} {{{self._id}}}"
        self.variable = f"{fact.cel}[{self._id}]"
        self.lets: dict[str, str] = {}
        if not param.is_list:
            name = variable(param.noun)
            self.variable, self.lets = name, {name: self.variable}

    @abstractmethod
    def find(self, call: Call, text: str) -> Any:
        """The object that the id named at the time of the call, or None if none had been shown."""

    @abstractmethod
    def population(self) -> Iterator[tuple[Call, str | None, Any]]:
        """The call, the id and the object, for each object that a lookup showed."""

    def over(self, field: str) -> tuple[dict[str, Any], str]:
        """The keys that apply a rule to each object that is named, and the CEL of its field."""
        keys = dict(self._keys)
        if not self._is_needed:
            is_known = f"{self._id} in {self.fact.cel}"
            keys["when"] = " && ".join(filter(None, [keys.get("when"), is_known]))
        return keys, f"{self.variable}.{self.structure.names[field]}"

    def values(self, call: Call, field: str) -> dict[str, Any]:
        """By id, the field of each object that the call names and had been shown."""
        found = ((text, self.find(call, text)) for text in self.param.ids(call))
        return {text: each.get(field) for text, each in found if isinstance(each, dict)}

    def use(
        self, field: str, is_met: Callable[[Call, Any], bool | None], good: Any, bad: Any
    ) -> Use:
        """Try a test on the field. In a scenario the value `good` meets it, and `bad` does not."""
        evidence = Evidence.of_each(
            (call, [is_met(call, value) for value in self.values(call, field).values()])
            for call in self.param.action.calls
        )
        path = (*self._place.path, field)
        setting = Setting(self._place.action, "result", path, good, self.example_id)
        return Use(evidence, Example([setting]), Example([setting._replace(value=bad)]))

    def rule(self, name: str, keys: dict[str, Any], use: Use, field: str, *facts: Fact) -> Rule:
        read = Read(self._place.action, (*self._place.path, field))
        uses = {self.param.action.name: use}
        return Rule("guards", name, keys, uses, (self.fact, *facts), (read,), self.lets)


class Record(Referent):
    """A lookup's whole result."""

    def __init__(self, memory: Memory, param: Param, fact: Fact, records: Records) -> None:
        own, lookup = made_up_id(records.noun, records.key.kind), records.lookup.name
        super().__init__(memory, param, fact, Read(lookup, ()), own)
        self.records = records
        # Two params may name records of one kind, as `from_account_id` and `to_account_id` do.
        self.noun = param.noun if param.noun.endswith(f"_{records.noun}") else records.noun
        # What a scenario needs to have looked the record up.
        self.shown = [Setting(lookup, "params", records.key.path, own)]

    def find(self, call: Call, text: str) -> Any:
        return self._memory.shown[call].records.get((self.records, text))

    def population(self) -> Iterator[tuple[Call, str | None, Any]]:
        return ((c, self.records.id_of(c), c.result) for c in self.records.lookup.successes)


class Entry(Referent):
    """An element of a list in a result, or a value of a map."""

    def __init__(
        self,
        memory: Memory,
        param: Param,
        facts: Facts,
        sources: tuple[Source, ...],
        example_id: str | int,
        *,
        is_needed: bool,
    ) -> None:
        place, fact = Read(sources[0].action, sources[0].holder or ()), facts.of_entries(sources)
        super().__init__(memory, param, fact, place, example_id, is_needed=is_needed)
        self._sources, self._showing = sources, (*sources, *memory.renewals(sources[0]))

    def find(self, call: Call, text: str) -> Any:
        places = self._memory.shown[call].places[text]
        return next((places[each] for each in reversed(places) if each in self._showing), None)

    def population(self) -> Iterator[tuple[Call, str | None, Any]]:
        for source in self._sources:
            if (action := self._memory.actions[source.action]).looks_like_lookup:
                for call in action.successes:
                    yield from ((call, text, each) for text, each in entries(call, source))
