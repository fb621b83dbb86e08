"""The part of the state that is kept in memory."""

from collections import OrderedDict
from typing import Any

from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import Key, NotLoaded, State
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.loading import is_open

BUDGET_BYTES = 48 * MIB

# Rough costs in memory: of any item, and of each byte of JSON once it is Python objects.
_ITEM_BYTES = 2000
_EXPANSION = 5


class Cache(State):
    """Holds None for what is known not to exist, and raises `NotLoaded` for the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: OrderedDict[Key, int] = OrderedDict()
        self._total_bytes = 0
        self._changed: set[Key] = set()

    def get(self, key: Key) -> Any:
        try:
            return self.items[key]
        except KeyError:
            raise NotLoaded(key) from None

    def put(self, key: Key, value: object) -> None:
        self.items[key] = value
        self._changed.add(key)

    def forget(self, *keys: Key) -> None:
        for key in keys:
            self.items.pop(key, None)
            self._changed.discard(key)
            self._total_bytes -= self._weights.pop(key, 0)

    def trim(self) -> None:
        """Forget what was written longest ago. Call this only when all of it is committed."""
        for key in self._changed:
            self._total_bytes -= self._weights.pop(key, 0)
            value = self.items[key]
            if key[0] == "ticket" and not is_open(value):
                del self.items[key]
            else:
                self._weights[key] = weight_bytes(value)
                self._total_bytes += self._weights[key]
        self._changed.clear()
        while self._total_bytes > BUDGET_BYTES:
            key, weight = self._weights.popitem(last=False)
            self._total_bytes -= weight
            del self.items[key]


def weight_bytes(value: object) -> int:
    return _ITEM_BYTES + _EXPANSION * _size_bytes(value)


def _size_bytes(value: object) -> int:
    match value:
        case Entity():
            return value.head.size_bytes
        case Session():
            texts = (*value.user_messages, *value.identity.attributes.values())
            return sum(map(_size_bytes, value.entities.values())) + sum(map(len, texts))
        case Ticket():
            return len(encode(value))
    return 0
