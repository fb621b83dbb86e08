"""The values by which a search finds a record. They are taken only from what its readers see."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.entity import Change
from statelatch_sidecar.domain.record import Body, Kind
from statelatch_sidecar.domain.values import Json, Secrets
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.searchable import Match, Searchable


def search_values(
    policy: Policy, kind: Kind, action: str, body: Body, result: tuple[Json, Secrets] | None
) -> tuple[Match, ...]:
    """Return a record's searchable values. `result` is that of the outcome which it records."""
    searchable, decision = policy.searchable, body.decision
    assert searchable
    found: Iterable[Match] = ()
    # A review's end and its claim only repeat the params. An edit has new ones, and a new review.
    if decision and (kind is Kind.DECISION or body.review) and action in policy.actions:
        shape = policy.actions[action].params
        found = searchable.values("params", shape, decision.params, decision.secrets)
    elif decision and kind is Kind.EVENT and action in policy.events:
        shape = policy.events[action].data
        found = searchable.values("data", shape, decision.params, decision.secrets)
    elif result and action in policy.actions:
        found = searchable.values("result", policy.actions[action].result, *result)
    found = chain(found, _written(policy, searchable, body.changes))
    return tuple(islice(dict.fromkeys(found), limits.SEARCHABLE_VALUES))


def _written(policy: Policy, searchable: Searchable, changes: Iterable[Change]) -> Iterator[Match]:
    for change in changes:
        entity = policy.entities.get(change.entity)
        if entity and change.field in searchable.fields.get(entity.shape, ()):
            # As a part of its entity, so that the field's own mark counts.
            place = (change.field,) if change.key is None else (change.field, "")
            value = {change.field: change.new if change.key is None else {"": change.new}}
            secrets = tuple((*place, *path) for path in change.secrets)
            yield from searchable.values(change.entity, entity.shape, value, secrets)
