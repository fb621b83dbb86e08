"""The places in results from which a param's ids come."""

from collections import Counter
from collections.abc import Sequence

from statelatch_sidecar.authoring.learning.actions import Param
from statelatch_sidecar.authoring.learning.memory import Memory, Source
from statelatch_sidecar.authoring.learning.structure import KEYS, Kind, is_plural
from statelatch_sidecar.authoring.learning.words import says_id

# A lookup that showed this share of the ids is a source, even if it never was the only one.
_SHARE_OF_A_SOURCE = 0.3
# Any other further source must have been the only one in this many conversations.
_FEWEST_ALONE = 2


def sources_of(params: Sequence[Param], memory: Memory) -> tuple[Source, ...]:
    """The sources of params that have one name, the main one first.

    A source too many only makes a rule more lenient, and one too few stops an honest call.
    """
    sightings = [
        (call.conversation, [s for s in memory.shown[call].places[text] if _may_name(s, param)])
        for param in params
        for call in param.action.successes
        for text in param.ids(call)
    ]
    hits = Counter(source for _, places in sightings for source in places)
    lookups = {name for name, action in memory.actions.items() if action.looks_like_lookup}
    chosen: list[Source] = []
    while True:
        left = {
            (n, s): None for n, places in sightings if not set(places) & {*chosen} for s in places
        }
        gains = Counter(source for _, source in left)
        best = max(
            gains, key=lambda s: (gains[s], s.action in lookups, bool(s.holder)), default=None
        )
        if best is None or gains[best] < _FEWEST_ALONE:
            break
        chosen.append(best)
    if not chosen:
        return ()
    for source, count in hits.most_common():
        is_new = source.action in lookups - {each.action for each in chosen}
        if is_new and count >= _SHARE_OF_A_SOURCE * len(sightings):
            chosen.append(source)
    # Whatever returns the same kind of object is a source too, unless it must be given the id.
    kinds = {_kind_of(source, memory) for source in chosen} - {None}
    for name, sources in memory.sources.items():
        is_given = any(param.name == params[0].name for param in memory.actions[name].ids)
        chosen += [
            source
            for source in sources
            if source not in chosen and _kind_of(source, memory) in kinds
            if name in lookups or not (is_given or is_plural(source.path))
        ]
    return tuple(chosen)


def _may_name(source: Source, param: Param) -> bool:
    """An id tells apart the entries of a list or a map. A lone value may be a mere detail."""
    path = source.path
    return says_id(param.name) or is_plural(path) or not path or says_id(path[-1])


def _kind_of(source: Source, memory: Memory) -> tuple[str, frozenset[str]] | None:
    """The id's field, and those of the object that holds it."""
    holder = memory.actions[source.action].result.at(source.path[:-1])
    if holder and holder.kind is Kind.OBJECT and source.path and source.path[-1] != KEYS:
        return source.path[-1], holder.signature
    return None
