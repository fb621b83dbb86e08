"""The part of the state that is kept in memory."""

from collections import OrderedDict
from collections.abc import Mapping

from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.spans import is_large, loaded_bytes

BUDGET_BYTES = 48 * MIB

# Rough costs in memory: of any item, and of each byte of JSON once it is Python objects.
_ITEM_BYTES = 2000
EXPANSION = 5
_WORN_COUNT = 256


class Cache(State):
    """A part of the state, within a budget of memory."""

    def __init__(self, budget_bytes: int | None = None) -> None:
        super().__init__(is_whole=False)
        self._own_budget_bytes = budget_bytes
        self._weights: OrderedDict[Key, int] = OrderedDict()
        self._total_bytes = 0
        self._changed: set[Key] = set()
        # By large entity, its version when it came into the cache.
        self._first_versions: dict[Key, int] = {}

    def put(self, key: Key, value: object) -> None:
        self.items[key] = value
        self._changed.add(key)

    def put_all(self, values: Mapping[Key, object]) -> None:
        self.items.update(values)
        self._changed.update(values)

    def forget(self, *keys: Key) -> None:
        for key in keys:
            self.items.pop(key, None)
            self._changed.discard(key)
            self._first_versions.pop(key, None)
            self._total_bytes -= self._weights.pop(key, 0)

    def trim(self) -> None:
        """Forget what was written longest ago. Call this only when all of it is committed."""
        changed, self._changed = self._changed, set()
        for key in changed:
            value = self.items[key]
            is_over = key[0] == "decision" and not _is_open(value)
            is_big = isinstance(value, Entity) and is_large(value.meta)
            if is_over or (is_big and self._is_worn(key, value)):
                self.forget(key)
            else:
                weight = weight_bytes(value)
                self._total_bytes += weight - self._weights.pop(key, 0)
                self._weights[key] = weight
        while self._total_bytes > self._budget_bytes:
            self.forget(next(iter(self._weights)))

    @property
    def _budget_bytes(self) -> int:
        return BUDGET_BYTES if self._own_budget_bytes is None else self._own_budget_bytes

    def _is_worn(self, key: Key, entity: Entity) -> bool:
        """Whether a large entity should be loaded afresh.

        Each write copies what is loaded of its map.
        """
        version = entity.meta.version
        write_count = version - self._first_versions.setdefault(key, version)
        cell_count = len(entity.loaded.values) if entity.loaded else 0
        is_too_heavy = weight_bytes(entity) > self._budget_bytes
        return max(write_count, cell_count) > _WORN_COUNT or is_too_heavy


def _is_open(decision: object) -> bool:
    """Whether a decision has an open grant or review, which any command of its session may end."""
    return isinstance(decision, DecisionState) and bool(
        decision.open_grant or decision.under_review
    )


def weight_bytes(value: object) -> int:
    """Estimate the memory that a part of the state takes."""
    size_bytes = 0
    if isinstance(value, Session):
        size_bytes = sum(map(len, (*value.user_messages, *value.identity.attributes.values())))
        for entity in value.entities.values():
            size_bytes += entity.meta.size_bytes
    elif isinstance(value, Entity):
        size_bytes = loaded_bytes(value) if value.loaded else value.meta.size_bytes
    elif isinstance(value, DecisionState):
        size_bytes = len(encode(value))
    return _ITEM_BYTES + EXPANSION * size_bytes
