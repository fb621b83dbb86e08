"""Rules on where a param's ids come from. Each param gets the first of these that holds.

1. It is the one id that the conversation's first step found.
2. It names a record that has been looked up.
3. It stands in the record that another param names.
4. It has been seen in some result.

A lookup gets only the first: with an invented id it finds nothing, and does no harm.
"""

from collections.abc import Iterable, Iterator, Sequence

from statelatch_sidecar.authoring.learning.actions import Param, as_text
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST, FEWEST_FOR_HABITS
from statelatch_sidecar.authoring.learning.examples import Setting, made_up_id
from statelatch_sidecar.authoring.learning.facts import Facts, Read
from statelatch_sidecar.authoring.learning.memory import Memory, Records, Source
from statelatch_sidecar.authoring.learning.order import Gate
from statelatch_sidecar.authoring.learning.owner import Owner
from statelatch_sidecar.authoring.learning.referents import Entry, Record, Referent
from statelatch_sidecar.authoring.learning.rules import Rule, kept, over_ids, tried_on_ids
from statelatch_sidecar.authoring.learning.sources import sources_of
from statelatch_sidecar.authoring.learning.structure import (
    Path,
    expression,
    id_text,
    is_plural,
    reach,
)
from statelatch_sidecar.authoring.learning.words import object_of, spoken


class IdRules:
    """The rules on ids, and the objects that the ids name."""

    def __init__(self, memory: Memory, facts: Facts, gate: Gate | None) -> None:
        self._memory, self._facts = memory, facts
        self.rules: list[Rule] = []
        self.referents: list[Referent] = []
        # The params that have no rule yet.
        self._free = [param for action in memory.actions.values() for param in action.ids]
        owner = gate and Owner(memory, facts, gate)
        self._keep(owner.param_rules(self._free) if owner else ())
        self._free = [param for param in self._free if not param.action.looks_like_lookup]
        for records in memory.records:
            self._keep(self._looked_up(param, records) for param in self._free)
        named = [each for each in self.referents if isinstance(each, Record)]
        # An agent may take the id in the record out of habit, where any that it saw would do.
        singles = [each for each in named if not each.param.is_list]
        self._keep(self._in_record_rules(singles), FEWEST_FOR_HABITS)
        self._keep(self._seen_rules())
        self.rules += kept(owner.record_rules(named) if owner else ())

    def _keep(self, candidates: Iterable[Rule], fewest: int = FEWEST) -> None:
        """Keep the proven rules, for the params that have none yet."""
        for rule in kept(candidates, fewest):
            uses = {action: use for action, use in rule.uses.items() if use.param in self._free}
            ruled = {use.param for use in uses.values()}
            self._free = [param for param in self._free if param not in ruled]
            self.referents += [use.referent for use in uses.values() if use.referent]
            if uses:
                self.rules.append(rule.only_for(uses))

    def _looked_up(self, param: Param, records: Records) -> Rule:
        record = Record(self._memory, param, self._facts.of_records(records), records)
        use = tried_on_ids(
            param, lambda c, t: bool(record.find(c, t)), record.shown, record.example_id
        )
        use.referent = record
        keys, text = over_ids(param)
        keys["require"] = f"{text} in {record.fact.cel}"
        keys["from"] = [records.lookup.name]
        keys["message"] = f"{record.subject} has not been looked up."
        uses = {param.action.name: use}
        return Rule("needs", f"{record.noun}_looked_up", keys, uses, (record.fact,))

    def _in_record_rules(self, named: Sequence[Record]) -> Iterator[Rule]:
        candidates = [
            self._in_record(param, record, source.path)
            for record in named
            for param in self._free
            if param.action is record.param.action and not record.param.presence
            for source in self._memory.sources[record.records.lookup.name]
            if is_plural(source.path)
        ]
        # An id that a tool took from elsewhere, even once, shows that the record is no limit.
        refuted = {
            repr(rule.keys)
            for rule in candidates
            for use in rule.uses.values()
            if any(self._is_all_seen(use.param, call) for call in use.evidence.exceptions)
        }
        return (rule for rule in candidates if repr(rule.keys) not in refuted)

    def _is_all_seen(self, param: Param | None, call: Call) -> bool:
        assert param
        return all(self._memory.shown[call].places[text] for text in param.ids(call))

    def _in_record(self, param: Param, record: Record, path: Path) -> Rule:
        def is_met(call: Call, text: str) -> bool | None:
            found = [record.find(call, own) for own in record.param.ids(call)]
            return text in map(id_text, reach(found[0], path)) if any(found) else None

        lookup, leaf = record.records.lookup.name, record.structure.at(path)
        assert leaf
        own = made_up_id(param.noun, param.kind)
        shown = [*record.shown, Setting(lookup, "result", path, own)]
        use = tried_on_ids(param, is_met, shown, own)
        sources = tuple(Source(action, path) for action in record.records.writers)
        if self._memory.names_objects(sources[0]):
            use.referent = Entry(self._memory, param, self._facts, sources, own, is_needed=True)
        keys, text = over_ids(param)
        members = expression(record.variable, record.structure, path, as_text(leaf.kind))
        keys["require"] = f"{text} in {members.removesuffix('.map(key, key)')}"
        keys["message"] = (
            f"{record.subject} has no {spoken(param.noun)} {{{text}}}, only {{{members}}}."
        )
        name, uses = f"{param.noun}_in_{record.noun}", {param.action.name: use}
        return Rule("needs", name, keys, uses, (record.fact,), (Read(lookup, path),), record.lets)

    def _seen_rules(self) -> Iterator[Rule]:
        for name in dict.fromkeys(param.name for param in self._free):
            params = [param for param in self._free if param.name == name]
            if sources := sources_of(params, self._memory):
                yield from (self._seen(param, sources) for param in params)

    def _seen(self, param: Param, sources: tuple[Source, ...]) -> Rule:
        def is_met(call: Call, text: str) -> bool:
            return not self._memory.shown[call].places[text].keys().isdisjoint(sources)

        actions, first = self._memory.actions, sources[0]
        # A result's lone value is the same for every param that takes it.
        own = made_up_id(
            param.noun if is_plural(first.path) else object_of(first.action), param.kind
        )
        use = tried_on_ids(param, is_met, [Setting(first.action, "result", first.path, own)], own)
        alike = tuple(s for s in sources if self._memory.have_same_entries(s, first))
        is_whole = alike == sources
        if self._memory.names_objects(first):
            use.referent = Entry(self._memory, param, self._facts, alike, own, is_needed=is_whole)
        fact = (
            use.referent.fact if use.referent and is_whole else self._facts.of_ids(param, sources)
        )
        suppliers = list(dict.fromkeys(source.action for source in sources))
        keys, text = over_ids(param)
        keys["require"] = f"{text} in {fact.cel}"
        keys["from"] = [name for name in suppliers if actions[name].looks_like_lookup] or suppliers
        keys["message"] = f"No result has shown the {spoken(param.noun)} {{{text}}}."
        return Rule("needs", f"{param.noun}_seen", keys, {param.action.name: use}, (fact,))
