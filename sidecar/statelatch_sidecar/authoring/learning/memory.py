"""What a policy could remember of results, and what each recorded call had been shown by then."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from statelatch_sidecar.authoring.learning.actions import Action, Param, is_token
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST, FEWEST_TO_JOIN, SHARE
from statelatch_sidecar.authoring.learning.structure import (
    EACH,
    KEYS,
    VALUES,
    Kind,
    Path,
    Structure,
    id_text,
    infer,
    last_name,
    reach,
)
from statelatch_sidecar.authoring.learning.vocabulary import Vocabulary
from statelatch_sidecar.authoring.learning.words import says_id, says_lookup
from statelatch_sidecar.authoring.scaffold.names import unused

# Two actions return the same kind of record if this share of their fields is the same.
_SHARE_OF_FIELDS = 0.8


class Source(NamedTuple):
    """A place in an action's results where ids stand."""

    action: str
    path: Path

    @property
    def holder(self) -> Path | None:
        """The path of the objects that the ids name, if they are the entries of one list or map."""
        match self.path:
            case (*fields, last) if last == KEYS and fields and not {EACH, VALUES} & set(fields):
                return (*fields, VALUES)
            case (*fields, step, last) if step == EACH and not {EACH, VALUES} & set(fields):
                return None if last == EACH else (*fields, EACH)
        return None


@dataclass(eq=False)
class Records:
    """The results of one kind, each kept under its id: a lookup's, and those that renew it."""

    noun: str
    # The lookup's param that names a record.
    key: Param
    # The field in which a record repeats its id, if it does.
    key_field: str
    # By action, the param that names the record which it returns. None: `key_field` does.
    writers: dict[str, Param | None] = field(default_factory=dict)

    @property
    def lookup(self) -> Action:
        return self.key.action

    @property
    def structure(self) -> Structure:
        return self.lookup.result

    def id_of(self, call: Call) -> str | None:
        if call.action not in self.writers or not isinstance(call.result, dict):
            return None
        param = self.writers[call.action]
        return (
            next(iter(param.ids(call)), None) if param else id_text(call.result.get(self.key_field))
        )


@dataclass
class Shown:
    """What earlier results in a call's conversation had shown about the ids in its params."""

    # By id, each place where it stood, with the object that it named there if there was one.
    places: dict[str, dict[Source, Any]]
    records: dict[tuple[Records, str], dict[str, Any]]
    # Each action that had succeeded, with its first such call, the earliest first.
    firsts: dict[str, Call]


class Memory:
    """The kinds of record in the results, and what each call had been shown."""

    def __init__(
        self,
        actions: Mapping[str, Action],
        conversations: Sequence[Sequence[Call]],
        vocabulary: Vocabulary,
    ) -> None:
        self.actions, self.conversations = actions, conversations
        self.records = _record_kinds(actions, conversations, vocabulary)
        _share_structures(actions, vocabulary)
        self.shown: dict[Call, Shown] = {}
        # The calls that returned a record with another value in some field than it had before.
        self.changes: list[tuple[Call, dict[str, Any], Records]] = []
        self.sources = {name: list(_sources(action)) for name, action in actions.items()}
        for calls in conversations:
            self._follow([call for call in calls if call.action in actions])
        supplied = Counter(
            source.action
            for action in actions.values()
            for param in action.ids
            for call in action.successes
            for text in param.ids(call)
            for source in self.shown[call].places[text]
            if source.action != action.name
        )
        self._mark_lookups(supplied)
        # The lookups whose results have often held the ids of later calls.
        self.suppliers = {
            name for name, n in supplied.items() if n >= FEWEST and actions[name].looks_like_lookup
        }

    def returned_by(self, action: str) -> Records | None:
        return next((records for records in self.records if action in records.writers), None)

    def names_objects(self, source: Source) -> bool:
        """Whether the ids at a source are those of the objects in a list or a map."""
        element = self.actions[source.action].result.at(source.holder) if source.holder else None
        return element is not None and element.kind is Kind.OBJECT

    def renewals(self, source: Source) -> tuple[Source, ...]:
        """The id in each result that is one object of the source's list, as after a change."""
        is_list = source.holder == (EACH,)
        element = self.actions[source.action].result.at((EACH,)) if is_list else None
        names = (name for name, action in self.actions.items() if action.result is element)
        return tuple(Source(name, source.path[-1:]) for name in names)

    def have_same_entries(self, one: Source, other: Source) -> bool:
        """Whether two sources differ only in their action, and their objects share a structure."""
        first, second = (self.actions[s.action].result.at(s.holder or ()) for s in (one, other))
        return one.path == other.path and first is second

    def _follow(self, calls: Sequence[Call]) -> None:
        """Walk through one conversation, and fill in `shown` and `changes`."""
        given = {
            call: [
                text
                for param in self.actions[call.action].scalars
                if param.is_id or param.kind is Kind.STRING
                for text in param.ids(call)
            ]
            for call in calls
        }
        places: dict[str, dict[Source, Any]] = {t: {} for texts in given.values() for t in texts}
        records: dict[tuple[Records, str], dict[str, Any]] = {}
        firsts: dict[str, Call] = {}
        for call in calls:
            keys = [(kind, text) for kind in self.records for text in given[call]]
            self.shown[call] = Shown(
                {text: dict(places[text]) for text in given[call]},
                {key: records[key] for key in keys if key in records},
                firsts,
            )
            if not call.succeeded:
                continue
            if call.action not in firsts:
                firsts = firsts | {call.action: call}
            for source in self.sources[call.action]:
                for text, holder in entries(call, source):
                    if text in places:
                        # The newest comes last.
                        places[text].pop(source, None)
                        places[text][source] = holder
            if (kind := self.returned_by(call.action)) and (key := kind.id_of(call)):
                # Before its first result, a record may have been shown in a list.
                earlier = reversed(self.shown[call].places.get(key, {}).values())
                listed = next(
                    (each for each in earlier if _is_like(each, call.result)), call.result
                )
                if (before := records.get((kind, key), listed)) != call.result:
                    self.changes.append((call, before, kind))
                records[kind, key] = call.result

    def _mark_lookups(self, supplied: Counter[str]) -> None:
        """Set each action's `looks_like_lookup`.

        A lookup changes no record. Besides, its name says that it reads, or other actions go on to
        use the records that it returns, or it gives the same answer to the same question.
        """
        changes = Counter(call.action for call, _, _ in self.changes)
        used = Counter(
            records.lookup
            for call, shown in self.shown.items()
            for records, _ in shown.records
            if call.action != records.lookup.name
        )
        used.update({records.lookup: supplied[records.lookup.name] for records in self.records})
        for action in self.actions.values():
            changes_records = changes[action.name] > len(action.successes) / 4
            reads = says_lookup(action.name) or used[action] >= FEWEST or _answers_alike(action)
            action.looks_like_lookup = action.tool.read_only or (reads and not changes_records)


def entries(call: Call, source: Source) -> Iterator[tuple[str | None, Any]]:
    """Each id at a place in the call's result, with the object that it names, if there is one."""
    holder = source.holder
    if holder is None:
        whole = call.result if len(source.path) == 1 and isinstance(call.result, dict) else None
        return ((id_text(value), whole) for value in reach(call.result, source.path))
    if holder[-1] == VALUES:
        maps = reach(call.result, holder[:-1])
        return (entry for each in maps if isinstance(each, dict) for entry in each.items())
    objects = (each for each in reach(call.result, holder) if isinstance(each, dict))
    return ((id_text(each.get(source.path[-1])), each) for each in objects)


def _is_like(shown: Any, record: dict[str, Any]) -> bool:
    return isinstance(shown, dict) and shown.keys() == record.keys()


def _sources(action: Action) -> Iterator[Source]:
    for path, kind in action.result.leaves():
        if not path:
            if all(is_token(call.text) for call in action.successes if call.text):
                yield Source(action.name, ())
        elif kind is Kind.STRING or (kind is Kind.INTEGER and says_id(last_name(path))):
            yield Source(action.name, path)


def _share_structures(actions: Mapping[str, Action], vocabulary: Vocabulary) -> None:
    """Give one structure to the objects with the same fields that several actions return.

    They must stand in the same place, though a whole result matches an element of a list.
    """
    groups: dict[tuple[Path, frozenset[str]], list[tuple[Action, Path]]] = {}
    for action in actions.values():
        holders = [(), *(source.holder for source in _sources(action) if source.holder)]
        for holder in dict.fromkeys(holders):
            if (entry := action.result.at(holder)) and entry.kind is Kind.OBJECT:
                place = () if holder == (EACH,) else holder
                groups.setdefault((place, entry.signature), []).append((action, holder))
    for _, group in sorted(groups.items(), key=lambda item: len(item[0][0])):
        if len({action.result.at(holder) for action, holder in group}) == 1:
            continue
        objects = (reach(c.result, holder) for action, holder in group for c in action.successes)
        shared = infer([entry for each in objects for entry in each], vocabulary)
        for action, holder in group:
            if not holder:
                action.result = shared
            elif collection := action.result.at(holder[:-1]):
                collection.parts[holder[-1]] = shared


def _answers_alike(action: Action) -> bool:
    """Whether the same params got the same answer, and other params another that is no echo."""
    answers: dict[str, set[str]] = {}
    for call in action.successes:
        given = (text for param in action.scalars for text in param.ids(call) if text)
        if any(text in call.text for text in given):
            return False
        answers.setdefault(repr(call.params), set()).add(call.text)
    steady = [each for each in answers.values() if len(each) == 1]
    repeats = len(action.successes) - len(answers)
    return min(repeats, len(set().union(*steady))) >= FEWEST and len(steady) >= SHARE * len(answers)


def _record_kinds(
    actions: Mapping[str, Action], conversations: Sequence[Sequence[Call]], vocabulary: Vocabulary
) -> list[Records]:
    keys = {name: key for name, action in actions.items() if (key := _key(action))}
    # Of the actions that return one kind of record, its lookup is the first to name each id.
    firsts: Counter[str] = Counter()
    for calls in conversations:
        named = [(keys[c.action].ids(c), c.action) for c in calls if c.action in keys]
        firsts.update({tuple(ids): action for ids, action in reversed(named)}.values())
    free = {name: action for name, action in actions.items() if action.result.kind is Kind.OBJECT}
    kinds: list[Records] = []
    for name in sorted(keys, key=lambda name: (not says_lookup(name), -firsts[name])):
        if name in free:
            noun = unused(keys[name].noun, [records.noun for records in kinds])
            kinds.append(_records(noun, keys[name], free, vocabulary))
    return kinds


def _key(action: Action) -> Param | None:
    """The param that names the object which the action returns."""
    if action.result.kind is not Kind.OBJECT or action.conversations < FEWEST_TO_JOIN:
        return None
    if len(action.scalars) > 1 and not (says_lookup(action.name) or action.tool.read_only):
        return None
    params = [
        param
        for param in action.scalars
        if not param.is_list
        and len(param.values) == len(action.successes)
        and (param.is_id or (not param.is_enum and _echo(param)))
    ]
    return max(params, key=lambda p: len(set(map(id_text, p.values))), default=None)


def _echo(param: Param) -> str:
    """The field in which each result repeats the param as one word, if there is one."""
    result, calls = param.action.result, param.action.successes
    for key in result.constant_fields:
        echoes = [(id_text(call.result[key]) or "", param.ids(call)) for call in calls]
        if all(is_token(echo) and [echo] == ids for echo, ids in echoes):
            return key
    return ""


def _records(noun: str, key: Param, free: dict[str, Action], vocabulary: Vocabulary) -> Records:
    """The kind of record that a lookup returns. Its writers are taken out of `free`."""
    records = Records(noun, key, _echo(key), {key.action.name: key})
    fields = key.action.result.signature
    writers = [free.pop(key.action.name)]
    for name, action in list(free.items()):
        own = action.result.signature
        if not fields or len(fields & own) < _SHARE_OF_FIELDS * len(fields):
            continue
        param = next((p for p in action.scalars if p.path == key.path and not p.is_optional), None)
        if not (param or records.key_field in own):
            continue
        records.writers[name] = param
        writers.append(free.pop(name))
    # One message is to describe the results of them all.
    shared = infer([call.result for each in writers for call in each.successes], vocabulary)
    for action in writers:
        action.result = shared
    return records
