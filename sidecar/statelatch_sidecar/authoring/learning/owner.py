"""Rules that keep a conversation to the one id that its first step found, such as its user's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from statelatch_sidecar.authoring.learning.actions import Param, as_text
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.examples import Setting, made_up_id
from statelatch_sidecar.authoring.learning.facts import Facts
from statelatch_sidecar.authoring.learning.memory import Memory, Source
from statelatch_sidecar.authoring.learning.order import Gate
from statelatch_sidecar.authoring.learning.referents import Record
from statelatch_sidecar.authoring.learning.rules import Rule, over_ids, tried_on_ids
from statelatch_sidecar.authoring.learning.structure import Kind, id_text, is_plural, reach
from statelatch_sidecar.authoring.learning.words import noun_of, says_id, spoken


class Owner:
    """Makes candidate guards that compare an id with the one that the gate's opener returned."""

    def __init__(self, memory: Memory, facts: Facts, gate: Gate) -> None:
        self._memory, self._facts, self._gate = memory, facts, gate
        self._nouns: dict[tuple[Source, ...], str] = {}

    def param_rules(self, params: Iterable[Param]) -> Iterator[Rule]:
        """The guards that require a param to be the id."""
        for param in params:
            if param.is_list or param.action.name not in self._gate.behind:
                continue
            if not (sources := self._sources(param.action.successes, param.ids)):
                continue
            noun = self._nouns.setdefault(sources, param.noun)
            fact, own = self._facts.of_first_id(noun, sources), made_up_id(noun, param.kind)
            found = _found(sources, own)
            use = tried_on_ids(param, partial(self._is_first, sources), found[:1], own)
            use.met.openings = found
            keys, text = over_ids(param)
            keys["require"] = f"{text} == {fact.cel}"
            keys["message"] = f"This conversation is about {spoken(noun)} {{{fact.cel}}} only."
            yield Rule("guards", f"same_{noun}", keys, {param.action.name: use}, (fact,))

    def record_rules(self, records: Iterable[Record]) -> Iterator[Rule]:
        """The guards that require a field of the record which a param names to be the id."""
        for record in records:
            action = record.param.action
            for key, part in record.structure.parts.items():
                is_id = says_id(key) and part.kind in (Kind.STRING, Kind.INTEGER)
                if (
                    not is_id
                    or key == record.records.key_field
                    or action.name not in self._gate.behind
                ):
                    continue
                if not (sources := self._sources(action.successes, partial(_ids_in, record, key))):
                    continue
                noun = self._nouns.setdefault(sources, noun_of(key) or "owner")
                fact, own = self._facts.of_first_id(noun, sources), made_up_id(noun, part.kind)
                other = made_up_id(noun, part.kind, is_other=True)
                use = record.use(key, partial(self._is_first, sources), own, other)
                use.met.openings = _found(sources, own)
                keys, owner = record.over(key)
                keys["require"] = f"{as_text(part.kind).format(owner)} == {fact.cel}"
                keys["message"] = f"{record.subject} belongs to another {spoken(noun)}."
                yield record.rule(f"own_{record.noun}", keys, use, key, fact)

    def _sources(
        self, calls: Iterable[Call], ids_of: Callable[[Call], list[str]]
    ) -> tuple[Source, ...]:
        """For each opener, the single value of its result that the calls' ids most often repeat."""
        singles = {
            name: [each for each in self._memory.sources[name] if not is_plural(each.path)]
            for name in self._gate.openers
        }
        hits = Counter(
            source
            for call in calls
            for sources in singles.values()
            for source in sources
            if self._first([source], call) in ids_of(call)
        )
        # A rare opener may never have met a rare action, so the same path in the other's counts.
        paths = {source.path for source in hits}
        fitting = ([each for each in own if each.path in paths] for own in singles.values())
        best = [max(own, key=hits.__getitem__) for own in fitting if own]
        return tuple(best) if len(best) == len(singles) else ()

    def _first(self, sources: Iterable[Source], call: Call) -> str | None:
        paths = {source.action: source.path for source in sources}
        for action, first in self._memory.shown[call].firsts.items():
            if action in paths:
                return next(map(id_text, reach(first.result, paths[action])), None)
        return None

    def _is_first(self, sources: Iterable[Source], call: Call, value: object) -> bool | None:
        first = self._first(sources, call)
        return None if first is None else first == id_text(value)


def _found(sources: Iterable[Source], own: str | int) -> list[Setting]:
    return [Setting(source.action, "result", source.path, own) for source in sources]


def _ids_in(record: Record, key: str, call: Call) -> list[str]:
    return [id_text(value) or "" for value in record.values(call, key).values()]
